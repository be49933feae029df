from types import SimpleNamespace

import numpy as np
import soundfile

from istp_cli.config import Config
from istp_cli.models.metadata import WEIGHTS_FILENAME
from istp_cli.pipeline.sharding import Job
from istp_cli.steps.tokenizer.extract_files import extract_files


def test_merges_jobs_that_resolve_auto_to_different_precisions(tmp_path):
    (tmp_path / WEIGHTS_FILENAME).touch()
    for key, num_samples in {"a": 1000, "b": 900}.items():
        soundfile.write(tmp_path / f"{key}.wav", np.zeros(num_samples), 16000)
    for job_number, precision in enumerate(["int8", "bf16"], 1):
        model = SimpleNamespace(
            model_dir=tmp_path,
            metadata=SimpleNamespace(config=Config()),
            precision=precision,
            device=SimpleNamespace(type="cpu"),
            tokenize_audio=lambda waveforms: (np.array([len(samples)]) for samples in waveforms),
        )
        extract_files(model, str(tmp_path), str(tmp_path / "units"), Job(job_number, 2))
    assert (tmp_path / "units").read_text() == "a 1000\nb 900\n"
