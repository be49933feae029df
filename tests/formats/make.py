"""Store a tiny experiment and its packed model, as this release writes them: python -m tests.formats.make NAME.tar.xz

Run it once for each new format version. An archive never changes after that.
"""

import json
import shutil
import sys
import tarfile
from pathlib import Path
from unittest.mock import patch

import numpy as np

from istp_cli import load_tokenizer
from tests.conftest import TINY_CONFIG, ExperimentRunner, save_encoder, synthesize_tones, write_corpus

# Tables refer to their arks by absolute path, so the archive is built at a path with no user name.
ROOT = Path("/tmp/istp-format")
WORDS = ["see", "do", "你", "may", "好", "see"]


def patch_audio_fingerprint():
    """Fingerprint audio by utterance id, since an archive preserves neither file paths nor modification times."""
    return patch(
        "istp_cli.pipeline.datasets.compute_audio_fingerprint",
        lambda utterances: " ".join(utterance.key for utterance in utterances),
    )


def compute_outputs(model_dir):
    tokenizer = load_tokenizer(model_dir)
    speech = synthesize_tones(WORDS, np.random.default_rng(0))
    return {"speech": tokenizer.encode(speech, 16000), "text": tokenizer.encode_text(" ".join(WORDS))}


def configure_experiment(experiment, *options):
    set_options = [
        argument for name in ("train", "valid", "test") for argument in (f"--{name}-set", experiment.root / name)
    ]
    experiment(
        "configure",
        *set_options,
        "--dump-dir",
        experiment.root / "dump",
        f"encoder.name={experiment.root / 'encoder'}",
        *options,
    )


def main(archive_path):
    ROOT.mkdir()
    experiment = ExperimentRunner(ROOT)
    save_encoder(ROOT / "encoder", num_hidden_layers=2)
    for seed, (name, size) in enumerate({"train": (20, "a"), "valid": (4, "c"), "test": (4, "de")}.items()):
        write_corpus(ROOT / name, *size, seed)
    (ROOT / "tiny.yaml").write_text(TINY_CONFIG)
    with patch_audio_fingerprint():
        configure_experiment(experiment, "--config", ROOT / "tiny.yaml", "s2u.train.epochs=40")
        experiment.prepare_data()
        experiment.run_round(0)
        experiment.run_round(1)
        experiment("eval")
        experiment("train-u2s", "--round", 1)
        experiment("pack", ROOT / "packed", "--round", 1)
    (ROOT / "outputs.json").write_text(json.dumps(compute_outputs(ROOT / "packed")))

    def filter_entry(entry):
        parts = Path(entry.name).parts
        is_regenerable = {"wav", "cache", "controls", "tensorboard", "report.html", "train.log"} & set(parts)
        return None if is_regenerable or entry.name.endswith(".lock") or "perturbed-" in entry.name else entry

    with tarfile.open(archive_path, "w:xz") as tar:
        tar.add(ROOT, ".", filter=filter_entry)
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    main(sys.argv[1])
