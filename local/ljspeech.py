"""Converts LJSpeech to a Kaldi data directory."""

from pathlib import Path

from archives import Archive
from corpus import Entry, pair_with_text, read_utf8, save_entries
from script import require_path, run_script

ARCHIVE = Archive(
    "https://data.keithito.com/data/speech/LJSpeech-1.1.tar.bz2",
    "be1a30453f28eb8dd26af4101ae40cbf2c50413b1bb21936cbcdc6fae3de8aa5",
    "LJSpeech-1.1",
)


def read_entries(corpus_dir: Path) -> list[Entry]:
    """Read all utterances of `corpus_dir`, with the normalized transcripts."""
    # A CSV parser would remove the quotation marks, which belong to the text.
    lines = read_utf8(
        require_path(corpus_dir / "metadata.csv", "LJSpeech, which contains metadata.csv and wavs/")
    ).splitlines()
    transcripts = {
        line.partition("|")[0].strip(): line.rstrip("| ").rpartition("|")[2] for line in lines if "|" in line
    }
    audio_paths = {path.stem: path for path in corpus_dir.glob("wavs/[!.]*.wav")}
    return [
        Entry(key, path, transcript, "LJ", "en")
        for key, path, transcript in pair_with_text(audio_paths, transcripts, corpus_dir)
    ]


def main(corpus_dir: Path, data_dir: Path) -> None:
    """Prepare all of LJSpeech."""
    save_entries(read_entries(corpus_dir), data_dir)


if __name__ == "__main__":
    run_script(main)
