"""Converts MagicData-RAMC to a Kaldi data directory."""

import re
from pathlib import Path

from corpus import Entry, Segment, read_utf8, save_entries
from script import CorpusError, logger, require_path, run_script

LAYOUT = "MagicData-RAMC, which contains DataPartition/ and MDT2021S003/"
TURN_PATTERN = re.compile(r"\[(?P<start>\d+\.?\d*),(?P<end>\d+\.?\d*)\]\s+(?P<speaker>\S+)\s+\S+\s*(?P<text>.*)")
NO_SPEAKER = "G00000000"
# Unintelligible and overlapping speech: the transcript does not match the audio.
UNTRANSCRIBED_PATTERN = re.compile(r"\[[*+]\]")
MARKUP_PATTERN = re.compile(r"\[\w+\]")


def read_conversation(conversations_dir: Path, recording_id: str) -> list[Entry]:
    """Return an entry for each speaker turn of `recording_id`, whose files are in `conversations_dir`."""
    transcript_path = require_path(conversations_dir / "TXT" / f"{recording_id}.txt", LAYOUT)
    audio = conversations_dir / "WAV" / f"{recording_id}.wav"
    entries = []
    for line_number, line in enumerate(read_utf8(transcript_path).splitlines(), 1):
        if turn := TURN_PATTERN.fullmatch(line):
            # One device records both speakers, so its first channel contains both.
            segment = Segment(recording_id, float(turn["start"]), float(turn["end"]), channel=0)
            key = f"{turn['speaker']}-{recording_id}-{line_number:04d}"
            entries.append(Entry(key, audio, turn["text"], turn["speaker"], "zh", segment))
        elif line.strip():
            raise CorpusError(
                f"{transcript_path}:{line_number}: expected `[start,end] speaker gender text`. Fix the line."
            )
    return entries


def is_transcribed_speech(turn: Entry) -> bool:
    """Return whether `turn` has a speaker, words, and no untranscribed span."""
    has_words = any(character.isalnum() for character in MARKUP_PATTERN.sub("", turn.text))
    return has_words and turn.speaker != NO_SPEAKER and not UNTRANSCRIBED_PATTERN.search(turn.text)


def main(corpus_dir: Path, split: str, data_dir: Path) -> None:
    """Prepare SPLIT of MagicData-RAMC: train, dev or test."""
    recording_ids = re.findall(
        r"([^\s/\\]+)\.wav\b", read_utf8(require_path(corpus_dir / "DataPartition" / f"{split}.tsv", LAYOUT))
    )
    turns = [
        turn for recording_id in recording_ids for turn in read_conversation(corpus_dir / "MDT2021S003", recording_id)
    ]
    entries = list(filter(is_transcribed_speech, turns))
    logger.info(f"Skipped {len(turns) - len(entries)} turns of noise, or of unintelligible or overlapping speech")
    save_entries(entries, data_dir)


if __name__ == "__main__":
    run_script(main)
