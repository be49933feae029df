"""Converts LibriSpeech to a Kaldi data directory."""

from pathlib import Path

from archives import Archive
from corpus import Entry, pair_with_text, save_entries
from istp_cli.kaldi.tables import read_table
from script import require_path, run_script

SHA256_BY_SPLIT = {
    "dev-clean": "76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3",
    "dev-other": "12661c48e8c3fe1de2c1caa4c3e135193bfb1811584f11f569dd12645aa84365",
    "test-clean": "39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23",
    "test-other": "d09c181bba5cf717b3dee7d4d592af11a3ee3a09e08ae025c5506f6ebe961c29",
    "train-clean-100": "d4ddd1d5a6ab303066f14971d768ee43278a5f2a0aa43dc716b0e64ecbbbf6e2",
    "train-clean-360": "146a56496217e96c14334a160df97fffedd6e0a04e66b9c5af0d40be3c792ecf",
    "train-other-500": "ddb22f27f96ec163645d53215559df6aa36515f26e01dd70798188350adcb6d2",
}
ARCHIVES = [
    Archive(f"https://www.openslr.org/resources/12/{split}.tar.gz", sha256, f"LibriSpeech/{split}")
    for split, sha256 in SHA256_BY_SPLIT.items()
]


def read_entries(corpus_dir: Path, split: str) -> list[Entry]:
    """Read the utterances of `split`, such as dev-clean, from `corpus_dir`."""
    split_dir = require_path(corpus_dir / split, f"LibriSpeech, which contains {split}/")
    transcripts = {
        key: line for table in split_dir.glob("*/*/[!.]*.trans.txt") for key, line in read_table(table).items()
    }
    audio_paths = {path.stem: path for path in split_dir.glob("*/*/[!.]*.flac")}
    return [
        Entry(key, path, transcript, speaker=key.split("-")[0], language="en")
        for key, path, transcript in pair_with_text(audio_paths, transcripts, split_dir)
    ]


def main(corpus_dir: Path, split: str, data_dir: Path) -> None:
    """Prepare SPLIT of LibriSpeech, such as train-clean-100 or dev-clean."""
    save_entries(read_entries(corpus_dir, split), data_dir)


if __name__ == "__main__":
    run_script(main)
