"""Compare streamed units with offline ones, and measure a stream's latency and speed on one thread.

    python benchmarks/streaming.py DATA_DIR MODEL [KEY=VALUE]...

Audio is pushed in blocks of 20 ms. Loading is not timed, and the speed is in processor time.
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from istp_cli import Tokenizer, load_tokenizer
from istp_cli.kaldi.audio import make_sample_reader
from istp_cli.kaldi.data_dir import DataDir
from istp_cli.metrics.agreement import compute_error_rate
from istp_cli.text.language import resolve_utt2lang
from istp_cli.utils.frames import HOP_SAMPLES, SAMPLE_RATE
from istp_cli.utils.keys import group_keys_by_value, shuffle_keys
from istp_cli.utils.units import dedup_units

UNITS_PER_SECOND = 25


class StreamResult(NamedTuple):
    """One utterance's deduplicated units, its processor time, and the longest wait of any frame for its unit."""

    units: np.ndarray
    seconds: float
    max_latency_seconds: float


def run_stream(tokenizer: Tokenizer, samples: np.ndarray) -> StreamResult:
    """Push `samples` at 16 kHz through a new stream of `tokenizer`."""
    start_time = time.process_time()
    stream = tokenizer.create_stream()
    units: list[int] = []
    max_latency_seconds = 0.0
    for start in range(0, len(samples), HOP_SAMPLES):
        pending_seconds = (start + HOP_SAMPLES) / SAMPLE_RATE - len(units) / UNITS_PER_SECOND
        max_latency_seconds = max(max_latency_seconds, pending_seconds)
        units += stream.push(samples[start : start + HOP_SAMPLES])
    units += stream.flush()
    return StreamResult(dedup_units(np.array(units)), time.process_time() - start_time, max_latency_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("model")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--utterances", type=int, default=60, help="per language")
    arguments = parser.parse_args()
    tokenizer = load_tokenizer(arguments.model, arguments.overrides)
    dataset = DataDir.load(arguments.data_dir)
    read_samples = make_sample_reader(dataset.utterances)
    utt2lang = resolve_utt2lang(dataset.utt2spk, dataset.utt2lang, dataset.text)
    print(
        "| Language | Audio (s) | UED to offline | Agreement WER, offline | Streamed | Latency (s) | Times real time |"
    )
    print("|---|---:|---:|---:|---:|---:|---:|")
    num_threads = torch.get_num_threads()
    for language, all_keys in group_keys_by_value(utt2lang).items():
        keys = shuffle_keys(all_keys, 0)[: arguments.utterances]
        waveforms = list(read_samples(keys))
        offline_units = tokenizer.encode([(samples, SAMPLE_RATE) for samples in waveforms], dedup=True)
        text_units = [tokenizer.encode_text((dataset.text or {})[key]) for key in keys]
        torch.set_num_threads(1)
        results = [run_stream(tokenizer, samples) for samples in waveforms]
        torch.set_num_threads(num_threads)
        streamed_units = [result.units.tolist() for result in results]
        audio_seconds = sum(map(len, waveforms)) / SAMPLE_RATE
        print(
            f"| {language} | {audio_seconds:.0f} | {compute_error_rate(offline_units, streamed_units):.1f} "
            f"| {compute_error_rate(offline_units, text_units):.1f} "
            f"| {compute_error_rate(streamed_units, text_units):.1f} "
            f"| {max(result.max_latency_seconds for result in results):.2f} "
            f"| {audio_seconds / sum(result.seconds for result in results):.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
