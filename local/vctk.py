"""Converts VCTK 0.80 or 0.92 to a Kaldi data directory."""

from pathlib import Path

from corpus import Entry, pair_with_text, read_utf8, save_entries
from script import require_path, run_script

LAYOUT = "VCTK, which contains txt/, and wav48/ or wav48_silence_trimmed/"


def read_entries(corpus_dir: Path) -> list[Entry]:
    """Read all utterances of `corpus_dir`."""
    transcripts = {path.stem: read_utf8(path) for path in require_path(corpus_dir / "txt", LAYOUT).glob("*/[!.]*.txt")}
    if (trimmed_dir := corpus_dir / "wav48_silence_trimmed").exists():
        # Of version 0.92's two microphones, only the first recorded every speaker.
        audio_paths = {path.stem.removesuffix("_mic1"): path for path in trimmed_dir.glob("*/[!.]*_mic1.flac")}
    else:
        audio_paths = {path.stem: path for path in require_path(corpus_dir / "wav48", LAYOUT).glob("*/[!.]*.wav")}
    return [
        Entry(key, path, transcript, speaker=path.parent.name, language="en")
        for key, path, transcript in pair_with_text(audio_paths, transcripts, corpus_dir)
    ]


def main(corpus_dir: Path, data_dir: Path) -> None:
    """Prepare VCTK 0.80, or the first microphone of 0.92."""
    save_entries(read_entries(corpus_dir), data_dir)


if __name__ == "__main__":
    run_script(main)
