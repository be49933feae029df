"""The latency of one warm call of the Python API on three seconds of speech."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from extract import load_peer_tokenizer
from harness import Benchmark, Implementation, Workload
from istp_cli import load_tokenizer
from istp_cli.kaldi.audio import read_audio
from istp_cli.pipeline.experiment import Experiment
from istp_cli.steps.tokenizer.select_round import get_last_round
from istp_cli.utils.frames import SAMPLE_RATE

INPUT_SECONDS = 3
REFERENCE_NAME = "transformers, fp32"


def setup_istp(model_dir: Path, samples: np.ndarray) -> Workload:
    """Return a workload that encodes `samples` with the tokenizer in `model_dir`."""
    tokenizer = load_tokenizer(model_dir)
    return lambda: tokenizer.encode(samples, SAMPLE_RATE)


def setup_transformers(model_dir: Path, samples: np.ndarray, precision: str) -> Workload:
    """Return a workload that encodes `samples` with transformers' encoder in `precision`."""
    tokenize_batch = load_peer_tokenizer(model_dir, "transformers", precision)
    return lambda: tokenize_batch([samples])[0].tolist()


def build_benchmarks(experiment: Experiment, temp_dir: Path) -> Iterator[Benchmark]:
    """Yield the comparison on the first test utterance, cut or repeated to INPUT_SECONDS."""
    _, samples = next(read_audio(experiment.load_data_dir(experiment.test_sets[0]).utterances))
    inputs = {
        "model_dir": experiment.get_round_dir(get_last_round(experiment)),
        "samples": np.resize(samples, INPUT_SECONDS * SAMPLE_RATE),
    }
    peers = [
        Implementation(f"transformers, {precision}", setup_transformers, inputs | {"precision": precision})
        for precision in ("bf16", "fp32")
    ]
    yield Benchmark(
        f"One warm call on {INPUT_SECONDS} s",
        [Implementation("tokenizer.encode", setup_istp, inputs), *peers],
        lambda units, outputs: {"agreement": np.equal(units, outputs[REFERENCE_NAME]).mean()},
        f"{{agreement:.0%}} of frames match {REFERENCE_NAME}",
        repeats=8,
    )
