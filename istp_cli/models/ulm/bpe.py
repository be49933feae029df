"""Byte-pair encoding of deduplicated units with SentencePiece. As in ESPnet, unit u is the character U+4E00 + u."""

import io
from collections.abc import Iterable
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np

from istp_cli.errors import ModelError
from istp_cli.utils.units import Units, check_vocabulary

FIRST_CODE_POINT = 0x4E00
# The surrogate range starts at U+D800.
MAX_UNITS = 0xD800 - FIRST_CODE_POINT
MAX_TRAINING_SENTENCES = 200_000
MAX_SENTENCE_UNITS = 1000


class Bpe:
    """Converts between units and BPE tokens. `len()` is the token vocabulary size.

    Args:
        model_proto: A serialized SentencePiece model, or None for the identity mapping.
        num_units: The vocabulary size of the identity mapping.
    """

    def __init__(self, model_proto: bytes | None = None, num_units: int = 0) -> None:
        self.model_proto = model_proto
        self._processor = None
        self._units_by_token = list(np.arange(num_units)[:, None])
        if model_proto is not None:
            from sentencepiece import SentencePieceProcessor

            self._processor = SentencePieceProcessor(model_proto=model_proto)
            # Piece 0 is <unk>, which no unit maps to, so token t is piece t + 1.
            self._units_by_token = [
                np.array(list(map(ord, self._processor.id_to_piece(piece_id)))) - FIRST_CODE_POINT
                for piece_id in range(1, len(self._processor))
            ]

    @classmethod
    def train(cls, sequences: Iterable[Units], num_units: int, num_merges: int) -> "Bpe":
        """Train a model on the first MAX_TRAINING_SENTENCES sentences.

        Args:
            sequences: Deduplicated unit sequences. Each is cut into sentences of at most MAX_SENTENCE_UNITS.
            num_units: The unit vocabulary size.
            num_merges: The maximum number of merged tokens.
        """
        from sentencepiece import SentencePieceTrainer

        if num_units > MAX_UNITS:
            raise ModelError(
                f"BPE supports up to {MAX_UNITS} units, but the vocabulary has {num_units}. "
                "Use a smaller vocabulary, or no BPE."
            )
        sentences = (
            units[start : start + MAX_SENTENCE_UNITS]
            for units in sequences
            for start in range(0, len(units), MAX_SENTENCE_UNITS)
        )
        # One sentence per unit gives every unit a token, even if the data lacks it.
        single_units = np.arange(num_units)[:, None]
        model_buffer = io.BytesIO()
        SentencePieceTrainer.train(
            sentence_iterator=map(units_to_characters, chain(single_units, islice(sentences, MAX_TRAINING_SENTENCES))),
            model_writer=model_buffer,
            model_type="bpe",
            vocab_size=1 + num_units + num_merges,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            split_by_unicode_script=False,
            add_dummy_prefix=False,
            bos_id=-1,
            eos_id=-1,
            minloglevel=2,
        )
        return cls(model_buffer.getvalue())

    @classmethod
    def load(cls, path: Path) -> "Bpe":
        """Load a model. Raises ModelError if it is corrupt, or was trained on text.

        Args:
            path: The SentencePiece model file.
        """
        try:
            bpe = cls(path.read_bytes())
        except RuntimeError:
            bpe = cls()
        if len(bpe) == 0 or bpe.edge_units.min() < 0:
            raise ModelError(f"{path} is corrupt, or is not a BPE model of units. Train one with: istp train-bpe")
        return bpe

    def __len__(self) -> int:
        return len(self._units_by_token)

    @cached_property
    def edge_units(self) -> np.ndarray:
        """The first and last unit of each token, `(tokens, 2)`."""
        return np.array([units[[0, -1]] for units in self._units_by_token])

    @cached_property
    def num_units(self) -> int:
        return int(self.edge_units.max()) + 1

    def encode(self, key: str, units: Units) -> np.ndarray:
        """Return the tokens of a unit sequence.

        Args:
            key: The utterance key, for error messages.
            units: Deduplicated units.
        """
        check_vocabulary(key, units, self.num_units)
        if self._processor is None:
            return np.asarray(units, np.int32)
        return np.array(self._processor.encode(units_to_characters(units)), np.int32) - 1

    def decode(self, key: str, tokens: Units) -> np.ndarray:
        """Return the units of a token sequence.

        Args:
            key: The utterance key, for error messages.
            tokens: Token ids.
        """
        check_vocabulary(key, tokens, len(self))
        return np.concatenate([np.zeros(0, np.int32), *(self._units_by_token[token] for token in tokens)])


def units_to_characters(units: Units) -> str:
    """Return a string with one CJK character per unit.

    Args:
        units: Unit ids below MAX_UNITS.
    """
    return (np.asarray(units) + FIRST_CODE_POINT).astype("<u4").tobytes().decode("utf-32-le")
