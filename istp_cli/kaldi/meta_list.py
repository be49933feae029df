"""Seed-TTS evaluation lists (meta.lst): rows of `name|prompt text|prompt wav|target text[|true wav]`."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from istp_cli.errors import TableError
from istp_cli.files import write_text
from istp_cli.kaldi.audio_files import get_wav_filename
from istp_cli.kaldi.tables import check_key, make_duplicate_key_error, read_rows
from istp_cli.kaldi.utterance import Utterance

ROW_FORMAT = "name|prompt text|prompt wav|target text[|true wav]"


@dataclass(frozen=True)
class MetaListEntry:
    """One row of a list: a speaker prompt and the text to synthesize.

    Attributes:
        name: The key of the output.
        reference_text: The transcript of the prompt.
        reference: The prompt audio.
        text: The target text.
        source: The fifth column: a recording of `text`, which is the input of voice conversion.
        ground_truth: `source`, or else `wavs/NAME.wav` beside the list if it exists, as in the Seed-TTS test sets.
    """

    name: str
    reference_text: str
    reference: Utterance
    text: str
    source: Utterance | None
    ground_truth: Utterance | None


def read_meta_list(path: Path) -> list[MetaListEntry]:
    """Return the entries of the list at `path`, in file order. Relative paths are resolved against its directory."""
    entries = []
    line_numbers: dict[str, int] = {}
    for line_number, first_word, remainder in read_rows(path):
        location = f"{path}:{line_number}"
        fields = [field.strip() for field in f"{first_word} {remainder}".split("|")]
        if len(fields) not in (4, 5) or not (fields[0] and fields[2] and fields[3]):
            raise TableError(
                f"{location}: this row has {len(fields)} columns, or an empty one. Write it as {ROW_FORMAT}."
            )
        name, reference_text, reference_path, text, source_path = (*fields, "")[:5]
        name = name.removesuffix(".wav")
        check_key(name, location)
        if line_numbers.setdefault(name, line_number) != line_number:
            raise make_duplicate_key_error(str(path), name, line_numbers[name], line_number)
        source = _make_utterance(name, path.parent, source_path, location) if source_path else None
        ground_truth = source
        default_path = f"wavs/{get_wav_filename(name)}"
        if source is None and (path.parent / default_path).is_file():
            ground_truth = _make_utterance(name, path.parent, default_path, location)
        reference = _make_utterance(name, path.parent, reference_path, location)
        entries.append(MetaListEntry(name, reference_text, reference, text, source, ground_truth))
    if not entries:
        raise TableError(f"{path} has no rows. Write them as {ROW_FORMAT}.")
    return entries


def write_meta_list(path: Path, rows: Iterable[Iterable[str]]) -> None:
    """Write a list atomically.

    Args:
        path: The output file.
        rows: The fields of each row. A `|` inside a field becomes a space.
    """
    write_text(path, "".join("|".join(field.replace("|", " ") for field in row) + "\n" for row in rows))


def _make_utterance(name: str, base_dir: Path, audio_path: str, location: str) -> Utterance:
    absolute_path = (base_dir / Path(audio_path).expanduser()).absolute()
    if not absolute_path.is_file():
        raise TableError(f"{location}: there is no file {absolute_path}. Paths are relative to the list's directory.")
    return Utterance(name, name, str(absolute_path), origin=location)
