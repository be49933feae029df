"""Converts CMU ARCTIC to a Kaldi data directory."""

import re
from pathlib import Path

from corpus import Entry, pair_with_text, read_utf8, save_entries
from script import CorpusError, require_path, run_script

LAYOUT = "CMU ARCTIC, which contains cmu_us_*_arctic/"
PROMPT_PATTERN = re.compile(r'\(\s*(\S+)\s+"(.*)"\s*\)')


def read_entries(corpus_dir: Path, first_id: str = "a0001", last_id: str = "b9999") -> list[Entry]:
    """Read every speaker in `corpus_dir`, with the sentence ids from `first_id` to `last_id` inclusive."""
    entries = []
    for speaker_dir in sorted(corpus_dir.glob("cmu_us_*_arctic")):
        speaker = speaker_dir.name.removeprefix("cmu_us_").removesuffix("_arctic")
        transcripts = dict(
            PROMPT_PATTERN.findall(read_utf8(require_path(speaker_dir / "etc" / "txt.done.data", LAYOUT)))
        )
        audio_paths = {path.stem: path for path in speaker_dir.glob("wav/[!.]*.wav")}
        entries += [
            Entry(f"{speaker}_{key}", path, transcript, speaker, "en")
            for key, path, transcript in pair_with_text(audio_paths, transcripts, speaker_dir)
            if first_id <= key.removeprefix("arctic_") <= last_id
        ]
    if not entries:
        raise CorpusError(f"{corpus_dir} has no sentence from {first_id} to {last_id}. Give the directory of {LAYOUT}.")
    return entries


def main(corpus_dir: Path, data_dir: Path, first: str = "a0001", last: str = "b9999") -> None:
    """Prepare every ARCTIC speaker under CORPUS_DIR."""
    save_entries(read_entries(corpus_dir, first, last), data_dir)


if __name__ == "__main__":
    run_script(main)
