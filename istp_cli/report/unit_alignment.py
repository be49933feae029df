"""Multiple alignment of the unit sequences of one sentence, for the HTML report."""

from collections.abc import Sequence
from dataclasses import dataclass

from rapidfuzz.distance import Levenshtein

from istp_cli.evaluation.result_types import TokenizerResults, UnitExample
from istp_cli.metrics.system_names import format_round_name

# One unit per sequence, or None for a gap.
AlignmentColumn = list[int | None]


@dataclass(frozen=True)
class TokenizerAlignment:
    """One tokenizer's aligned units of the example sentence."""

    tokenizer: str
    columns: list[AlignmentColumn]
    is_expanded: bool

    @property
    def matches(self) -> list[bool]:
        """For each column, whether all speakers have the same unit."""
        return [len(set(column)) == 1 for column in self.columns]


def align_example(results: TokenizerResults, example: UnitExample) -> list[TokenizerAlignment]:
    """Align each tokenizer's units of `example`. Round 0 and the reference of `results` come first, expanded."""
    expanded = {format_round_name(0), results["reference"]} if results["rounds"] else set(example["units"])
    return [
        TokenizerAlignment(tokenizer, align_sequences(example["units"][tokenizer]), tokenizer in expanded)
        for tokenizer in sorted(example["units"], key=lambda tokenizer: tokenizer not in expanded)
    ]


def align_sequences(sequences: Sequence[Sequence[int]]) -> list[AlignmentColumn]:
    """Align each of `sequences` to the first, with minimum edit distance."""
    # A column's key is a position in the first sequence, and an index among the insertions before that position.
    columns: dict[tuple[int, float], AlignmentColumn] = {}
    for row_index, units in enumerate(sequences):
        for edit in Levenshtein.opcodes(sequences[0], units):
            for offset, unit in enumerate(units[edit.dest_start : edit.dest_end]):
                position = edit.src_start + offset
                column_key = (position, float("inf")) if position < edit.src_end else (edit.src_end, offset)
                columns.setdefault(column_key, [None] * len(sequences))[row_index] = unit
    return [columns[column_key] for column_key in sorted(columns)]
