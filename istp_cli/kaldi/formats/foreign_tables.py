"""Recognition of other tools' text formats, which would otherwise be misread as `key value` lines."""

import re
from collections.abc import Sequence

from istp_cli.errors import TableError

SAMPLE_ROW_COUNT = 100

_SampledRows = Sequence[tuple[int, str, str]]

_MAX_MATCHED_KEY_LENGTH = 300
_DELIMITED_UNITS_KEY = re.compile(r"""(.+?)([,;|]|:$)["'\[]*(?:(?:0|[1-9]\d*)(?:[,;|]|["'\]]*$))*["'\]]*""")
_COMMA_SEPARATED_UNITS = re.compile(r"""["'\[ ]*\d+(?: *[,;] *\d+)+[,;]?["'\] ]*""")
_UNIT_INDEX = re.compile(r"0|[1-9][0-9]{0,4}")


def check_unit_rows(rows: _SampledRows, name: str) -> None:
    """Raise `TableError` if a unit table is CSV, has comma-separated units, or has no keys.

    Args:
        rows: The line number, key and value of the table's first rows.
        name: The table's path.
    """
    if not rows:
        return
    hint = "Write each line as a key and its units, separated by spaces: utt1 7 7 12"
    if rows[0][1].startswith("{'"):
        raise TableError(f"{name}:{rows[0][0]}: the lines are Python dictionaries, not a Kaldi table.\n{hint}")
    matches = {
        line_number: match
        for line_number, key, _ in rows
        if (match := _DELIMITED_UNITS_KEY.fullmatch(key[:_MAX_MATCHED_KEY_LENGTH]))
    }
    # Keys such as `take,1` and `take,2` repeat their prefix. The first column of a CSV file does not.
    if 2 * len(matches) >= len(rows) and len({match[1] for match in matches.values()}) == len(matches):
        line_number, match = next(iter(matches.items()))
        raise TableError(
            f"{name}:{line_number}: the table is in CSV format: {match[2]!r} follows the key {match[1]}.\n{hint}"
        )
    delimited_rows = [row for row in rows if "," in row[2] or ";" in row[2]]
    # Space-separated tuples such as `1,7 2,7` are valid tokens, one per frame of a multi-codebook tokenizer.
    if delimited_rows and all(_COMMA_SEPARATED_UNITS.fullmatch(value) for _, _, value in delimited_rows):
        line_number, key, _ = delimited_rows[0]
        raise TableError(f"{name}:{line_number}: cannot read {key}: its units are comma-separated, as in CSV.\n{hint}")
    if _lacks_keys(rows, name):
        raise TableError(
            f"{name}:{rows[0][0]}: the lines start with a unit and have no key, as in fairseq's .km format.\n"
            "Prepend the keys, in the order of the .tsv manifest: paste -d ' ' KEYS UNITS.km > units.txt"
        )


def check_transcript_rows(rows: _SampledRows, name: str) -> None:
    """Raise `TableError` if a table of transcripts is delimited by `|` or commas, as LJSpeech's metadata.csv is.

    Args:
        rows: The line number, key and value of the table's first rows.
        name: The table's path.
    """
    for delimiter, description in (("|", "LJSpeech's metadata.csv format (id|text)"), (",", "CSV format (id,text)")):
        is_delimited = all(delimiter in key or value.startswith(delimiter) for _, key, value in rows)
        if rows and is_delimited and len({key.partition(delimiter)[0] for _, key, _ in rows}) == len(rows):
            command = "awk -F'|' '{print $1, $NF}'" if delimiter == "|" else "sed 's/,/ /'"
            raise TableError(
                f"{name}:{rows[0][0]}: the table is in {description}, not `key transcript` lines.\n"
                f"Convert it with: {command} TABLE > NEW_TABLE"
            )


def _lacks_keys(rows: _SampledRows, name: str) -> bool:
    keys = [key for _, key, _ in rows]
    if not all(map(_UNIT_INDEX.fullmatch, keys)):
        return False
    if name.lower().removesuffix(".gz").endswith(".km"):
        return True
    # Numeric keys are valid, but they rarely equal the first unit, whereas frame-level units repeat.
    repeat_count = sum(value.split(None, 1)[:1] == [key] for _, key, value in rows)
    is_sorted = keys in (sorted(set(keys)), sorted(set(keys), key=int))
    return not is_sorted and (2 * repeat_count >= len(rows) or 2 * len(set(keys)) <= len(keys))
