"""Reading the length, sample rate and channel count of audio files: istp's header parser against libsndfile.

The inputs are the training set's audio files, repeated up to NUM_FILES. They are in the page cache after the first run.
"""

from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING

import soundfile

from harness import Benchmark, Implementation, Workload
from istp_cli.kaldi.decoding.recording import probe_audio

if TYPE_CHECKING:
    from istp_cli.pipeline.experiment import Experiment

NUM_FILES = 1000


def setup_istp(paths: list[str]) -> Workload:
    """Return a workload that reads the headers of `paths` with `probe_audio`."""
    return lambda: [tuple(probe_audio(path)) for path in paths]


def setup_libsndfile(paths: list[str]) -> Workload:
    """Return a workload that opens each of `paths` with libsndfile."""

    def read_header(path: str) -> tuple[int, int, int]:
        with soundfile.SoundFile(path) as audio_file:
            return audio_file.frames, audio_file.samplerate, audio_file.channels

    return lambda: list(map(read_header, paths))


def compute_header_agreement(headers: list[tuple], outputs: dict[str, list[tuple]]) -> dict[str, float]:
    """Return the fraction of `headers` that equal libsndfile's in `outputs`."""
    matches = [actual == expected for actual, expected in zip(headers, outputs["libsndfile"], strict=True)]
    return {"agreement": sum(matches) / len(matches)}


def build_benchmarks(experiment: "Experiment", temp_dir: Path) -> Iterator[Benchmark]:
    """Yield one comparison for the training set's FLAC files and one for its WAV files, if it has any."""
    sources = dict.fromkeys(utterance.source for utterance in experiment.load_data_dir(experiment.train_set).utterances)
    for suffix in (".flac", ".wav"):
        paths = list(islice(cycle(source for source in sources if source.endswith(suffix)), NUM_FILES))
        if not paths:
            print(f"The training set has no {suffix} files.\n")
            continue
        implementations = [
            Implementation("istp", setup_istp, {"paths": paths}),
            Implementation("libsndfile", setup_libsndfile, {"paths": paths}),
        ]
        title = f"Headers of {len(paths):,} {suffix} files"
        quality_format = "{agreement:.0%} of headers match libsndfile's"
        yield Benchmark(title, implementations, compute_header_agreement, quality_format, repeats=8)
