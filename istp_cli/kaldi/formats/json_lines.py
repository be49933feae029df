"""JSON Lines files: one JSON object per line."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

from istp_cli.kaldi.tables import split_lines


def split_json_lines(stream: BinaryIO, name: str) -> Iterator[tuple[int, str]]:
    """Yield each non-blank line with its number, and close the stream.

    Args:
        stream: The open file.
        name: The file's name in error messages.
    """
    return ((line_number, line) for line_number, line in split_lines(stream, name) if line.strip())


def parse_json_object(text: str | bytes) -> dict[str, Any]:
    """Return the JSON object in `text`. Anything else raises `ValueError` with the cause."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as cause:
        raise ValueError(f"invalid JSON ({cause})") from None
    if not isinstance(value, dict):
        raise ValueError("the value is not a JSON object")
    return value
