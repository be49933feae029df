"""Times listing and decoding each corpus format as `istp extract` does, without a model.

It needs lhotse, datasets and webdataset, which write the inputs.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.audio_files import get_wav_filename, write_audio
from istp_cli.kaldi.corpora.detection import open_corpus
from istp_cli.kaldi.data_dir import load_utterances
from istp_cli.pipeline.sharding import SHARD_SECONDS
from istp_cli.utils.frames import SAMPLE_RATE

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.fixtures.corpus_formats import write_corpus_format

FORMATS = ("directory", "nemo", "cuts", "parquet", "tar")
# Emilia's MP3 files are at 24 kHz.
CODEC_SAMPLE_RATES = {".flac": SAMPLE_RATE, ".mp3": 24000}


def write_audio_files(data_dir: Path, count: int, suffix: str, output_dir: Path) -> list[Path]:
    """Encode the first `count` utterances of `data_dir` as `suffix` files in `output_dir`, and return their paths."""
    paths = []
    sample_rate = CODEC_SAMPLE_RATES[suffix]
    for utterance, samples in read_audio(load_utterances(data_dir)[:count], sample_rate):
        paths.append((output_dir / get_wav_filename(utterance.key)).with_suffix(suffix))
        write_audio(paths[-1], samples, sample_rate)
    return paths


def measure_speed(corpus_path: Path) -> float:
    """Return the seconds of audio of `corpus_path` that are listed and decoded per second of processor time."""
    start_seconds = time.process_time()
    corpus = open_corpus(corpus_path)
    assert corpus
    num_samples = sum(
        len(samples)
        for shard in corpus.split_into_shards(lambda _: SHARD_SECONDS, allow_invalid=False)
        for _, samples in read_audio(entry.utterance for entry in shard.read_entries())
    )
    return num_samples / SAMPLE_RATE / (time.process_time() - start_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--utterances", type=int, nargs="+", default=[10, 500])
    arguments = parser.parse_args()
    print(f"| Audio | Utterances | {' | '.join(FORMATS)} |")
    for suffix in CODEC_SAMPLE_RATES:
        with tempfile.TemporaryDirectory() as directory:
            paths = write_audio_files(arguments.data_dir, max(arguments.utterances), suffix, Path(directory, "audio"))
            # The first read imports the decoder.
            list(read_audio(load_utterances(paths[0])))
            for count in arguments.utterances:
                corpora = [
                    write_corpus_format(name, paths[:count], Path(directory, f"{name}{count}")) for name in FORMATS
                ]
                speeds = " | ".join(f"{measure_speed(path):,.0f}x" for path in corpora)
                print(f"| {suffix} | {len(paths[:count])} | {speeds} |", flush=True)


if __name__ == "__main__":
    main()
