"""g2p_en's GRU encoder-decoder for out-of-vocabulary (OOV) English words, batched over words."""

from collections.abc import Sequence
from importlib.metadata import distribution
from string import ascii_lowercase

import numpy as np

from istp_cli.text.phone_set import ENGLISH_PHONES, Pronunciation

_LETTER_IDS = {letter: index for index, letter in enumerate(ascii_lowercase, start=3)}
_UNKNOWN_LETTER_ID = 1
_END_OF_WORD_ID = 2
_BOS_ID = 2
_EOS_ID = 3
# The output layer's order. Its one vowel without a stress digit is given one.
_OUTPUT_PHONES = ["", "", "", "", *("UW0" if phone == "UW" else phone for phone in sorted([*ENGLISH_PHONES, "UW"]))]
_MAX_PHONES = 20
_BATCH_SIZE = 512


class _GruLayer:
    """One GRU layer over an embedding. Double precision keeps a word's result the same in any batch."""

    def __init__(self, weights: dict[str, np.ndarray], prefix: str) -> None:
        self.input_gates = weights[f"{prefix}_emb"] @ weights[f"{prefix}_w_ih"].T + weights[f"{prefix}_b_ih"]
        self.hidden_weight = weights[f"{prefix}_w_hh"].T
        self.hidden_bias = weights[f"{prefix}_b_hh"]
        self.width = len(self.hidden_weight)

    def update_state(self, symbols: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        """Advance `hidden`, (words, width), by one symbol for each word."""
        input_gates = self.input_gates[symbols]
        hidden_gates = hidden @ self.hidden_weight + self.hidden_bias
        split = 2 * self.width
        reset, update = np.hsplit(1 / (1 + np.exp(-input_gates[:, :split] - hidden_gates[:, :split])), 2)
        candidate = np.tanh(input_gates[:, split:] + reset * hidden_gates[:, split:])
        return candidate + update * (hidden - candidate)


class OovModel:
    """Predicts a word's pronunciation from its spelling."""

    def __init__(self) -> None:
        # Importing g2p_en would start a download of NLTK data, so only its weights are opened.
        with np.load(str(distribution("g2p_en").locate_file("g2p_en/checkpoint20.npz"))) as checkpoint:
            weights = {name: checkpoint[name].astype(np.float64) for name in checkpoint.files}
        self._encoder = _GruLayer(weights, "enc")
        self._decoder = _GruLayer(weights, "dec")
        self._output_weight = weights["fc_w"].T
        self._output_bias = weights["fc_b"]

    def predict(self, words: Sequence[str]) -> dict[str, Pronunciation]:
        """Return the pronunciation of each lower-case word in `words`, by greedy decoding."""
        sorted_words = sorted(words, key=len, reverse=True)
        predictions: dict[str, Pronunciation] = {}
        for start in range(0, len(words), _BATCH_SIZE):
            batch = sorted_words[start : start + _BATCH_SIZE]
            predictions.update(zip(batch, self._decode_phones(self._encode_words(batch)), strict=True))
        return predictions

    def _encode_words(self, sorted_words: Sequence[str]) -> np.ndarray:
        """Return the final hidden states, (words, width), of `sorted_words`, which are sorted longest first."""
        letter_ids = [
            [*(_LETTER_IDS.get(letter, _UNKNOWN_LETTER_ID) for letter in word), _END_OF_WORD_ID]
            for word in sorted_words
        ]
        hidden = np.zeros((len(letter_ids), self._encoder.width))
        for position in range(len(letter_ids[0])):
            letters = np.array([word_ids[position] for word_ids in letter_ids if position < len(word_ids)])
            hidden[: len(letters)] = self._encoder.update_state(letters, hidden[: len(letters)])
        return hidden

    def _decode_phones(self, hidden: np.ndarray) -> list[Pronunciation]:
        outputs = np.full((len(hidden), _MAX_PHONES), _EOS_ID)
        active_indices = np.arange(len(hidden))
        symbols = np.full(len(hidden), _BOS_ID)
        for position in range(_MAX_PHONES):
            hidden = self._decoder.update_state(symbols, hidden)
            symbols = (hidden @ self._output_weight + self._output_bias).argmax(axis=1)
            outputs[active_indices, position] = symbols
            is_active = symbols != _EOS_ID
            active_indices = active_indices[is_active]
            symbols = symbols[is_active]
            hidden = hidden[is_active]
            if not len(active_indices):
                break
        return [tuple(_OUTPUT_PHONES[symbol] for symbol in row if symbol > _EOS_ID) for row in outputs.tolist()]
