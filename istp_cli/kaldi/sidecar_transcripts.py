"""Transcripts in a .txt or .lab file beside each audio file, which may also contain timestamps or the file's key."""

import re
from collections.abc import Mapping
from pathlib import Path

from istp_cli.errors import TableError
from istp_cli.kaldi.tables import read_rows

_SUFFIXES = (".txt", ".lab", ".TXT", ".LAB")
_TIME = r"((?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?)"
_TIMED_LINE = re.compile(rf"{_TIME}\s+{_TIME}(?:\s+(.*))?")
# Sample counts and HTK's 100 ns units exceed these, and numbers that start a sentence rarely do.
_MIN_END_TIME = 1000
_MIN_HTK_END_TIME = 100_000
_ANNOTATION_FORMATS = {
    "an HTK master label file": re.compile(r"\A#!MLF!#"),
    "a Festival (xlabel) label file": re.compile(r"^#\n[0-9.]+\s+[0-9]+\s", re.MULTILINE),
    "a Praat TextGrid": re.compile(r'\AFile type\s*=\s*"ooTextFile'),
    "an SRT or WebVTT subtitle file": re.compile(r"\d\d[.,]\d{3} --> \d"),
    "a CTM file": re.compile(r"\A\S+\s+[0-9AB]\s+\d+\.\d+\s+\d+\.\d+\s"),
}
_TABLE_HINT = "Store only the words in each file, or give the transcripts as one table with --text."


def read_sidecar_transcripts(audio_paths: Mapping[str, Path], root: Path) -> dict[str, str]:
    """Return the words of each audio file that has a non-empty transcript beside it.

    Args:
        audio_paths: Each key's audio file, relative to `root`.
        root: The directory of the corpus.
    """
    transcripts = {}
    ambiguous_paths = []
    for key, audio_path in audio_paths.items():
        candidates = (root / audio_path.with_suffix(suffix) for suffix in _SUFFIXES)
        path = next((candidate for candidate in candidates if candidate.is_file()), None)
        if path is None:
            continue
        text = _read_without_timestamps(path)
        names = (str(audio_path), str(audio_path.with_suffix("")), audio_path.name, key, audio_path.stem)
        if match := _match_leading_name(text, names):
            name, words = match
            if _is_identifier(name):
                text = words
            elif words:
                ambiguous_paths.append(path)
        if text:
            transcripts[key] = text
    # One `hello.txt` that starts with "hello" is a coincidence, but a whole corpus of them may not be.
    if len(ambiguous_paths) > 1 and 2 * len(ambiguous_paths) > len(transcripts):
        raise TableError(
            f"{ambiguous_paths[0]}:1: {len(ambiguous_paths)} transcripts start with their file's name, which may be "
            f"a key (Kaldi's `key transcript` format) or the first word.\n{_TABLE_HINT}"
        )
    return transcripts


def _read_without_timestamps(path: Path) -> str:
    lines = [f"{first_field} {remainder}".rstrip() for _, first_field, remainder in read_rows(path)]
    content = "\n".join(lines)
    for description, pattern in _ANNOTATION_FORMATS.items():
        if pattern.search(content):
            raise TableError(f"{path} is {description}, not a plain transcript.\n{_TABLE_HINT}")
    matches = [match for line in lines if (match := _TIMED_LINE.fullmatch(line))]
    if matches and len(matches) == len(lines) and _has_timestamps(matches, path):
        if len(matches) > 1:
            raise TableError(
                f"{path} is a time-aligned label file (HTK .lab, TIMIT or Audacity format), whose labels may be "
                f"phones or silences and not words.\n{_TABLE_HINT}"
            )
        content = matches[0][3] or ""
    return " ".join(content.split())


def _has_timestamps(matches: list[re.Match[str]], path: Path) -> bool:
    if any(float(match[1]) > float(match[2]) for match in matches):
        return False
    start, end = matches[0][1], matches[-1][2]
    if len(matches) > 1 or float(start) == 0:
        return "." in end or int(end) >= _MIN_END_TIME
    # A sentence may start with two numbers, such as two years, so a later start needs more evidence.
    is_htk = path.suffix.lower() == ".lab" and float(end) >= _MIN_HTK_END_TIME
    return is_htk or all(len(time.partition(".")[2]) >= 3 for time in (start, end))


def _match_leading_name(text: str, names: tuple[str, ...]) -> tuple[str, str] | None:
    """Return the name that starts the text, and the words after it."""
    # Festival's prompt format: ( arctic_a0001 "words" )
    if (prompt := re.fullmatch(r'\( ?(\S+) "(.*)" ?\)', text)) and prompt[1] in names:
        return prompt[1], prompt[2]
    for name in names:
        if text[: len(name)].lower() == name.lower() and (separator := re.match(r" ?[|,:] ?| |$", text[len(name) :])):
            words = text[len(name) + separator.end() :]
            # Of LJSpeech's `id|text|normalized text`, the last column is the spoken form.
            return name, words.rpartition("|")[2].strip() if "|" in separator[0] else words
    return None


def _is_identifier(name: str) -> bool:
    """Return whether a name, such as `utt12` or `0001`, is unlikely to be a spoken word or number."""
    if name.isdecimal():
        return len(name) > 4 or (len(name) > 1 and name.startswith("0"))
    return " " not in name and re.search(r"[_/]|\.[A-Za-z]|[A-Za-z]-?[0-9]|[0-9]-[0-9]|[0-9]{3}", name) is not None
