"""g2pM's bidirectional LSTM for Mandarin polyphones, batched over clauses."""

import pickle
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distribution
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

# g2pM's tokens for the start and the end of a sentence. On CPP, a clause between commas is as accurate as its
# sentence, and it makes the phones independent of the punctuation.
_PREFIX = "시，"
_SUFFIX = "，끝"
# Characters on each side of a polyphone. The limit keeps the time linear in the length of unpunctuated text.
_MAX_CONTEXT = 30
_BATCH_SIZE = 512


def _load_package_pickle(name: str) -> Any:
    # These files are part of the installed g2pM distribution, so they are as trusted as its code.
    return pickle.loads(Path(str(distribution("g2pM").locate_file(f"g2pM/{name}.pkl"))).read_bytes())


def _convert_syllable(syllable: str) -> str:
    """Convert g2pM's spelling of a syllable to pypinyin's."""
    return "er5" if syllable == "r5" else syllable.replace("u:", "v")


class _LstmLayer:
    """One direction of the model's LSTM layer, over its embedding."""

    def __init__(self, weights: dict[str, np.ndarray], suffix: str) -> None:
        self._size = weights[f"lstm.weight_hh_{suffix}"].shape[1]
        # sigmoid(x) = (1 + tanh(x / 2)) / 2, so one tanh serves torch's four gates: input, forget, cell and output.
        scale = np.repeat(np.array([0.5, 0.5, 1, 0.5], np.float32), self._size)
        bias = weights[f"lstm.bias_ih_{suffix}"] + weights[f"lstm.bias_hh_{suffix}"]
        self._input_gates = (weights["embedding.weight"] @ weights[f"lstm.weight_ih_{suffix}"].T + bias) * scale
        self._recurrent_weight = weights[f"lstm.weight_hh_{suffix}"].T * scale

    def compute_final_states(self, tokens: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return the hidden state, (sequences, size), after each sequence `tokens[start : end + 1]`."""
        order = np.argsort(starts - ends)
        starts = starts[order]
        lengths = ends[order] - starts + 1
        size = self._size
        hidden = np.zeros((len(order), size), np.float32)
        cell = np.zeros_like(hidden)
        # Longest first, so the unfinished sequences are always the first `count`.
        for step, count in enumerate(np.searchsorted(-lengths, -np.arange(lengths[0])).tolist()):
            gates = np.tanh(self._input_gates[tokens[starts[:count] + step]] + hidden[:count] @ self._recurrent_weight)
            sigmoids = 0.5 * gates + 0.5
            cell = sigmoids[:, size : 2 * size] * cell[:count] + sigmoids[:, :size] * gates[:, 2 * size : 3 * size]
            hidden[:count] = sigmoids[:, 3 * size :] * np.tanh(cell)
        return hidden[np.argsort(order)]


class PolyphoneModel:
    """Scores each reading of a polyphone in its clause. `readings` lists the candidates of each polyphone."""

    def __init__(self) -> None:
        weights = _load_package_pickle("np_ckpt")
        self._token_ids: dict[str, int] = _load_package_pickle("char2idx")
        class_ids = {_convert_syllable(name): index for name, index in _load_package_pickle("class2idx").items()}
        self.readings: dict[str, list[str]] = {}
        self._class_ids: dict[str, list[int]] = {}
        for character, syllables in _load_package_pickle("digest_cedict").items():
            if len(syllables) > 1 and character in self._token_ids:
                readings = [reading for reading in map(_convert_syllable, syllables) if reading in class_ids]
                if len(readings) > 1:
                    self.readings[character] = readings
                    self._class_ids[character] = [class_ids[reading] for reading in readings]
        self._forward_lstm = _LstmLayer(weights, "l0")
        self._backward_lstm = _LstmLayer(weights, "l0_reverse")
        self._hidden_layer = weights["logit_layer.0.weight"].T, weights["logit_layer.0.bias"]
        self._output_layer = weights["logit_layer.2.weight"], weights["logit_layer.2.bias"]

    def compute_logits(self, queries: Sequence[tuple[str, int]]) -> list[dict[str, float]]:
        """Return the logit of each reading, for each query.

        Args:
            queries: Pairs of a clause and the index in it of a character that `readings` lists.
        """
        results = []
        output_weight, output_bias = self._output_layer
        for start in range(0, len(queries), _BATCH_SIZE):
            batch = queries[start : start + _BATCH_SIZE]
            characters = [clause[index] for clause, index in batch]
            class_ids = [class_id for character in characters for class_id in self._class_ids[character]]
            features = self._encode_queries(batch).repeat(
                [len(self.readings[character]) for character in characters], axis=0
            )
            logits = iter(((features * output_weight[class_ids]).sum(axis=1) + output_bias[class_ids]).tolist())
            results += [dict(zip(self.readings[character], logits, strict=False)) for character in characters]
        return results

    def _encode_queries(self, queries: Sequence[tuple[str, int]]) -> np.ndarray:
        """Return the hidden layer's output, (queries, size), at each query's character."""
        windows = [clause[max(0, index - _MAX_CONTEXT) : index + _MAX_CONTEXT + 1] for clause, index in queries]
        text = "".join(f"{_PREFIX}{window}{_SUFFIX}" for window in windows)
        tokens = np.fromiter(map(self._token_ids.get, text, repeat(self._token_ids["<UNK>"])), np.intp, len(text))
        lengths = np.array([len(window) for window in windows]) + len(_PREFIX + _SUFFIX)
        starts = lengths.cumsum() - lengths
        targets = starts + len(_PREFIX) + np.minimum([index for _, index in queries], _MAX_CONTEXT)
        forward = self._forward_lstm.compute_final_states(tokens, starts, targets)
        backward = self._backward_lstm.compute_final_states(
            tokens[::-1], len(tokens) - starts - lengths, len(tokens) - 1 - targets
        )
        weight, bias = self._hidden_layer
        return np.maximum(np.hstack([forward, backward]) @ weight + bias, 0)


@cache
def load_polyphone_model() -> PolyphoneModel:
    """Return the model, loading it once per process."""
    return PolyphoneModel()
