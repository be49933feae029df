"""Token sequences packed into one flat array, so that the metrics are vectorized."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from istp_cli.errors import TableError

Tokens = np.ndarray | Sequence[int] | Sequence[str]

BLEU_ORDER = 4
# Edit distance takes quadratic time in one uninterruptible call. This is over an hour of speech at 50 Hz.
MAX_SEQUENCE_LENGTH = 200_000


def check_sequence_lengths(entries: Iterable[tuple[str, Tokens]]) -> None:
    """Raise TableError if one of the (key, tokens) `entries` is longer than `MAX_SEQUENCE_LENGTH`."""
    for key, tokens in entries:
        if len(tokens) > MAX_SEQUENCE_LENGTH:
            raise TableError(
                f"utterance {key} has {len(tokens):,} units, and the limit for scoring is {MAX_SEQUENCE_LENGTH:,}. "
                "Split the recording with a segments file, and tokenize it again."
            )


class TokenIndex(dict[object, int]):
    """Assigns an id to each token on first lookup. The integer 7 and the string "7" get the same id."""

    def __missing__(self, token: object) -> int:
        self[token] = self.setdefault(str(token), len(self))
        return self[token]


@dataclass(frozen=True)
class PackedSequences:
    """Concatenated token sequences."""

    tokens: np.ndarray
    """`(tokens,)`, dense token ids."""
    sequence_ids: np.ndarray
    """`(tokens,)`, the index of the sequence that each token belongs to."""
    lengths: np.ndarray
    """`(sequences,)`."""

    @classmethod
    def from_sequences(cls, sequences: Sequence[Tokens], token_index: TokenIndex | None = None) -> "PackedSequences":
        """Pack `sequences`. Calls that pass the same `token_index` assign the same id to a token."""
        get_token_id = (TokenIndex() if token_index is None else token_index).__getitem__
        lengths = np.array([len(sequence) for sequence in sequences], dtype=np.int64)
        if len(sequences) and all(isinstance(sequence, np.ndarray) for sequence in sequences):
            unique_tokens, inverse_indices = np.unique(np.concatenate(sequences), return_inverse=True)
            tokens = np.fromiter(map(get_token_id, map(str, unique_tokens.tolist())), dtype=np.int64)[inverse_indices]
        else:
            tokens = np.fromiter(map(get_token_id, chain.from_iterable(sequences)), dtype=np.int64)
        return cls(tokens, np.repeat(np.arange(len(lengths)), lengths), lengths)

    @property
    def offsets(self) -> np.ndarray:
        """Each sequence's first index in `tokens`."""
        return np.cumsum(self.lengths) - self.lengths

    def collapse_repeats(self) -> "PackedSequences":
        """Return the sequences with each run of identical tokens replaced by one token."""
        is_run_start = np.ones(len(self.tokens), dtype=bool)
        is_run_start[1:] = (self.tokens[1:] != self.tokens[:-1]) | (self.sequence_ids[1:] != self.sequence_ids[:-1])
        sequence_ids = self.sequence_ids[is_run_start]
        lengths = np.bincount(sequence_ids, minlength=len(self.lengths))
        return PackedSequences(self.tokens[is_run_start], sequence_ids, lengths)

    def to_strings(self) -> list[str]:
        """Encode each token as one character, which is the input type that rapidfuzz compares fastest."""
        text = self.tokens.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")
        ends = np.cumsum(self.lengths).tolist()
        return [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def count_ngrams(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield (n-gram ids, sequence ids, counts) for each order up to `BLEU_ORDER`, sorted by the first two."""
        ngrams = self.tokens
        radix = self.tokens.max(initial=0) + 1
        sequence_count = len(self.lengths)
        for shift in range(BLEU_ORDER):
            if shift:
                ngrams = np.unique(ngrams[:-1] * radix + self.tokens[shift:], return_inverse=True)[1]
            sequence_ids = self.sequence_ids[: len(ngrams)]
            is_within_sequence = sequence_ids == self.sequence_ids[shift:]
            pairs, counts = np.unique((ngrams * sequence_count + sequence_ids)[is_within_sequence], return_counts=True)
            yield *np.divmod(pairs, sequence_count), counts
