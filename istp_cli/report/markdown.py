"""Reports as Markdown."""

import re
from collections.abc import Sequence
from typing import assert_never

from istp_cli.report.elements import (
    SIGNIFICANCE_MARKS,
    Block,
    Callout,
    Cell,
    DefinitionList,
    ReportSection,
    Subheading,
    Table,
)


def render_markdown(sections: Sequence[ReportSection]) -> str:
    """Return a document whose title is that of the first of `sections`."""
    paragraphs = []
    for index, section in enumerate(sections):
        paragraphs.append(f"{'##' if index else '#'} {_escape_text(section.title)}")
        paragraphs += [_render_block(block, "###" if index else "##") for block in section.blocks]
    return "\n\n".join(paragraphs) + "\n"


def _render_block(block: Block, subheading_prefix: str) -> str:
    match block:
        case str():
            return _escape_text(block)
        case Table():
            return _render_table(block)
        case DefinitionList(entries):
            return "\n".join(f"- **{_escape_text(term)}:** {_escape_text(text)}" for term, text in entries.items())
        case Callout(headline, text):
            return f"**{_escape_text(headline)}** {_escape_text(text)}"
        case Subheading(text):
            return f"{subheading_prefix} {_escape_text(text)}"
        case _:
            assert_never(block)


def _render_table(table: Table) -> str:
    rows = [list(map(_escape_text, [table.caption or table.header[0], *table.header[1:]]))]
    rows += [list(map(_render_cell, row)) for row in table.rows]
    widths = [max(2, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * (width - 1) + ":" for width in widths])
    return "\n".join(f"| {' | '.join(map(str.rjust, row, widths))} |" for row in rows)


def _render_cell(cell: Cell) -> str:
    text = _escape_text(cell.text)
    if cell.significance_sign:
        text += f" {SIGNIFICANCE_MARKS[cell.significance_sign]}"
    return f"{text} ({_escape_text(cell.note)})" if cell.note else text


def _escape_text(text: str) -> str:
    """Escape Markdown syntax, since system and set names come from users. An underscore inside a word is literal."""
    return re.sub(r"[\\`*\[\]<>|&]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.splitlines()))
