"""The throughput of text-to-speech and voice conversion, including the vocoder and excluding model loading.

    python benchmarks/synthesis.py MODEL_DIR META_LST [--pairs 20] [KEY=VALUE]...

Conversion uses the rows that have a fifth column. Stage 8 writes such lists to exp/TAG/generation/.
"""

import argparse
import time
from pathlib import Path
from typing import Any

from istp_cli import load_tokenizer
from istp_cli.kaldi.meta_list import read_meta_list
from istp_cli.pipeline.step import get_peak_memory_gib


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model_dir", type=Path)
    parser.add_argument("meta_list", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--pairs", type=int, default=20)
    arguments = parser.parse_intermixed_args()
    tokenizer = load_tokenizer(arguments.model_dir, arguments.overrides)
    pairs = read_meta_list(arguments.meta_list)[: arguments.pairs]
    texts = [pair.text for pair in pairs]
    references: list[Any] = [pair.reference.source for pair in pairs]
    sources: list[Any] = [pair.source.source for pair in pairs if pair.source]
    source_references: list[Any] = [pair.reference.source for pair in pairs if pair.source]
    # Loads the T2U, the de-tokenizer and the vocoder.
    tokenizer.synthesize(texts[0], references[0])
    workloads = {
        "One sentence": lambda: tokenizer.synthesize(texts[:1], references[0]),
        f"{len(pairs)} sentences, each with its reference": lambda: tokenizer.synthesize(texts, references),
        "Those three times, as one text": lambda: tokenizer.synthesize([". ".join(3 * texts)], references[0]),
        f"{len(sources)} conversions": lambda: tokenizer.convert(sources, source_references),
    }
    print("| Workload | Output seconds | Times real time | Peak GiB |\n|---|---:|---:|---:|")
    for name, workload in workloads.items():
        start_time = time.perf_counter()
        output_seconds = sum(len(speech.samples) / speech.sample_rate for speech in workload())
        throughput = output_seconds / (time.perf_counter() - start_time)
        print(f"| {name} | {output_seconds:.1f} | {throughput:.1f} | {get_peak_memory_gib():.1f} |", flush=True)


if __name__ == "__main__":
    main()
