"""Running a stored T2U model: text or phones to units."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from istp_cli.config import DecodeConfig
from istp_cli.errors import ModelError, TextError
from istp_cli.models.metadata import find_model, load_metadata
from istp_cli.models.nn.batch import PaddedBatch, batch_by_length
from istp_cli.models.nn.device import resolve_device
from istp_cli.models.nn.workers import map_in_parallel
from istp_cli.models.registry import load_t2u_model
from istp_cli.models.t2u.bart import BartT2U
from istp_cli.models.t2u.ctc import CtcT2U
from istp_cli.text.frontend import Frontend
from istp_cli.text.phone_ids import UNKNOWN_PHONE_ID, PhoneSet
from istp_cli.utils.units import dedup_units

# BART's decoding steps are small, so it needs large batches to amortize their overhead.
BATCH_PHONES = {CtcT2U: {"cpu": 2000, "cuda": 20000}, BartT2U: {"cpu": 10000, "cuda": 20000}}
# Added to each input's length when batching, for its boundary tokens and padding.
PADDING_PHONES = 8
MAX_REPORTED_PHONES = 6


class TextToUnit:
    """A stored T2U model, with its text front end loaded on first use.

    Args:
        model: A model name or directory, as `find_model` accepts.
        config_files: YAML files of run-time settings.
        overrides: `KEY=VALUE` run-time settings.
        device: `cpu`, `cuda` or `cuda:N`. None selects the current GPU if there is one.
    """

    def __init__(
        self,
        model: Path,
        config_files: Sequence[Path] = (),
        overrides: Sequence[str] = (),
        device: str | torch.device | None = None,
    ) -> None:
        self.device = resolve_device(device)
        self.model_dir = find_model(model, "t2u")
        self.metadata = load_metadata(self.model_dir, config_files, overrides)
        self.phone_set = PhoneSet(self.metadata.phones)
        self.model = load_t2u_model(self.model_dir, self.metadata, self.device)

    @cached_property
    def frontend(self) -> Frontend:
        """The front end, with the lexicon and the sandhi setting used in training."""
        return Frontend(self.metadata.lexicon, self.metadata.config.text.sandhi)

    def phonemize_text(self, text: str, input_name: str) -> list[str]:
        """Return the phones of `text`. A `TextError` names `input_name`."""
        try:
            return text.split() if self.metadata.takes_phone_input else self.frontend.phones(text)
        except TextError as error:
            raise TextError(f"{input_name}: {error}") from None

    def count_unknown_phones(self, phones: Sequence[str]) -> int:
        """Return how many of `phones` are not in the model's phone set."""
        return int((self.phone_set.encode(phones) == UNKNOWN_PHONE_ID).sum())

    def validate_phones(self, phones: Sequence[str], input_name: str) -> None:
        """Raise `TextError`, naming `input_name`, if `phones` is empty or over a third of them are unknown."""
        if not phones:
            raise TextError(f"{input_name} has no phones. Give it words, or remove it.")
        if self.count_unknown_phones(phones) > len(phones) / 3:
            unknown_phones = [phone for phone in dict.fromkeys(phones) if self.count_unknown_phones([phone])]
            hint = "Train it on this language"
            if self.metadata.takes_phone_input:
                hint = "Give phones, as in its training data"
            raise TextError(
                f"{input_name} has many phones that {self.model_dir} was not trained on "
                f"({' '.join(unknown_phones[:MAX_REPORTED_PHONES])}). {hint}."
            )

    def predict_units(self, sentences: Sequence[Sequence[str]]) -> list[np.ndarray | None]:
        """Return the units of each of `sentences`, non-empty phone lists, or None if decoding hit the length cap."""
        max_phones = self.metadata.max_input_phones
        chunks_by_sentence = {
            sentence: np.array_split(self.phone_set.encode(sentence), -(-len(sentence) // max_phones))
            for sentence in dict.fromkeys(map(tuple, sentences))
        }
        all_chunks = [chunk for chunks in chunks_by_sentence.values() for chunk in chunks]
        results = iter(generate_units(self.model, all_chunks, self.metadata.config.decode))
        outputs = {}
        for sentence, chunks in chunks_by_sentence.items():
            chunk_units, finished_flags = zip(*(next(results) for _ in chunks), strict=True)
            units = np.concatenate(chunk_units) if self.model.repeats else dedup_units(np.concatenate(chunk_units))
            outputs[sentence] = units if all(finished_flags) else None
        return [outputs[tuple(sentence)] for sentence in sentences]

    def predict_units_or_raise(self, sentences: Sequence[Sequence[str]], input_name: str) -> list[np.ndarray]:
        """Return the units of each of `sentences`. Hitting the length cap is a `ModelError` that names `input_name`."""
        outputs = [units for units in self.predict_units(sentences) if units is not None]
        if len(outputs) < len(sentences):
            raise ModelError(f"the units of {input_name} hit the length cap. Split the text, or train the T2U longer.")
        return outputs


def generate_units(
    model: BartT2U | CtcT2U, phone_ids: list[np.ndarray], config: DecodeConfig
) -> list[tuple[np.ndarray, bool]]:
    """Run `model.generate` in parallel batches of similar length.

    Args:
        model: The T2U, whose device the inputs are moved to.
        phone_ids: The input sequences.
        config: The decoding settings.

    Returns:
        For each input, in order: its units, and whether decoding finished before the length cap.
    """
    device = next(model.parameters()).device
    lengths = np.array([len(sequence) + PADDING_PHONES for sequence in phone_ids])
    max_padded_size = BATCH_PHONES[type(model)][device.type] / config.beam
    if device.type == "cpu":
        # Small enough that every thread gets a batch.
        max_padded_size = min(max_padded_size, lengths.max(initial=1) * -(-len(phone_ids) // torch.get_num_threads()))
    batches = batch_by_length(lengths, max_padded_size)

    def generate_batch(indices: np.ndarray) -> list[tuple[np.ndarray, bool]]:
        return model.generate(PaddedBatch.from_arrays([phone_ids[index] for index in indices]).to(device), config)

    outputs: dict[int, tuple[np.ndarray, bool]] = {}
    for indices, results in zip(batches, map_in_parallel(generate_batch, batches, device), strict=True):
        outputs.update(zip(indices.tolist(), results, strict=True))
    return [outputs[index] for index in range(len(phone_ids))]
