"""Converts AISHELL-2's iOS recordings to a Kaldi data directory."""

from pathlib import Path

from corpus import Entry, pair_with_text, save_entries
from istp_cli.kaldi.tables import read_table
from script import require_path, run_script


def get_split_dir(corpus_dir: Path, split: str) -> Path:
    """Return the directory of `split` in `corpus_dir`, which may not exist."""
    return corpus_dir / "iOS" / ("data" if split == "train" else split)


def read_entries(corpus_dir: Path, split: str) -> list[Entry]:
    """Read the utterances of `split` (train, dev or test) from `corpus_dir`."""
    split_dir = get_split_dir(corpus_dir, split)
    transcripts = read_table(require_path(split_dir / "trans.txt", "AISHELL-2, which contains iOS/"))
    audio_paths = {path.stem: path for path in split_dir.glob("wav/*/[!.]*.wav")}
    # Kaldi requires speakers and utterances to sort alike. Without a prefix, AISHELL-1 and -2 together do not.
    return [
        Entry(f"aishell2_{key}", path, transcript, speaker=f"aishell2_{path.parent.name}", language="zh")
        for key, path, transcript in pair_with_text(audio_paths, transcripts, split_dir)
    ]


def main(corpus_dir: Path, split: str, data_dir: Path) -> None:
    """Prepare SPLIT of AISHELL-2: train, dev or test."""
    save_entries(read_entries(corpus_dir, split), data_dir)


if __name__ == "__main__":
    run_script(main)
