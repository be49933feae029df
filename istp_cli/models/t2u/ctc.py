"""A non-autoregressive text-to-unit model for small corpora: each phone is upsampled to a few CTC output slots."""

import math
from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from istp_cli.config import CtcT2UConfig, DecodeConfig
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.nn.conv_stack import ConvStack
from istp_cli.models.nn.ctc import BLANK, build_ctc_output, compute_ctc_loss, count_ctc_frames
from istp_cli.models.nn.trainable import BatchIterator, TrainableModel
from istp_cli.models.nn.vocabulary import UnitClassMap
from istp_cli.models.t2u.monotonic_alignment import MonotonicAligner
from istp_cli.text.phone_ids import PhoneSet, split_tone_or_stress
from istp_cli.utils.units import dedup_units

# Boundary phones at each end of a sentence, whose slots emit the units of the leading and trailing silence.
# With more, two would have the same convolution input and split a unit's probability, so that neither emits it.
NUM_BOUNDARY_PHONES = 2
NUM_PRIOR_BATCHES = 1000
NUM_PURITY_BATCHES = 200
# A phone with a lower expected unit count is silent, or a neighbor's slot emits its unit.
MIN_EXPECTED_UNITS = 0.25
# A unit above this probability is emitted even if the purity term rejects it.
CONFIDENCE_THRESHOLD = 0.8


class CtcT2U(TrainableModel):
    """A convolutional network from phones to units, trained with CTC.

    Args:
        config: The network size, the slots per phone, and the purity and alignment prior options.
        phone_set: The input vocabulary.
        active_units: The unit ids that occur in the training data. Only these are predicted.
        num_units: The unit vocabulary size.
        repeats: Whether an output may contain the same unit twice in a row.
    """

    phone_components: Tensor
    """The embedding rows of each phone's base and of its tone or stress, `(phones, 2)`."""
    purity_classes: Tensor
    """Each phone's row in `log_purity`."""
    log_prior: Tensor
    """log P(unit), `(active units,)`."""
    log_purity: Tensor
    """log P(phone class | unit), `(phone classes, active units)`."""

    def __init__(
        self,
        config: CtcT2UConfig,
        phone_set: PhoneSet,
        active_units: Sequence[int],
        num_units: int,
        repeats: bool = False,
    ) -> None:
        super().__init__()
        self.config = config
        self.repeats = repeats
        self.boundary_phone = len(phone_set)
        # A phone's embedding is the sum of its base's and its tone's, so that rare pairs share parameters.
        split_phones = [("<unknown>", ""), *map(split_tone_or_stress, phone_set.phones), ("<edge>", "")]
        components = sorted({component for phone in split_phones for component in enumerate(phone)})
        component_ids = [[components.index(component) for component in enumerate(phone)] for phone in split_phones]
        self.register_buffer("phone_components", torch.tensor(component_ids), persistent=False)
        self.embedding = nn.Embedding(len(components), config.width)
        nn.init.normal_(self.embedding.weight, std=0.3)
        self.stack = ConvStack(config)
        self.slot_projection = nn.Linear(config.width, config.slots * config.width)
        self.unit_classes = UnitClassMap(active_units, num_units, first_class=BLANK + 1)
        self.output = build_ctc_output(config.width, self.unit_classes.num_classes)
        self.register_buffer("log_prior", torch.zeros(len(active_units)))
        # With `tonal_purity`, each Mandarin tone is a separate class. English stress (upper-case bases) never is.
        purity_classes = [
            len(components) + index if config.tonal_purity and tone and not base.isupper() else component_ids[index][0]
            for index, (base, tone) in enumerate(split_phones)
        ]
        self.register_buffer("purity_classes", torch.tensor(purity_classes), persistent=False)
        num_purity_classes = len(components) + len(split_phones) * config.tonal_purity
        log_purity = torch.zeros(num_purity_classes, len(active_units))
        self.register_buffer("log_purity", log_purity, persistent=config.purity > 0)
        self.aligner = (
            MonotonicAligner(num_purity_classes, self.unit_classes.num_classes) if config.alignment_prior else None
        )

    def prepare(self, batches: BatchIterator) -> None:
        """Estimate the unit prior and the optional alignment prior from the first `batches` of phones and units."""
        sample = list(islice(batches, NUM_PRIOR_BATCHES))
        if self.aligner:
            bounded_batches = ((phones.add_boundary_tokens(self.boundary_phone, 1), units) for phones, units in sample)
            self.aligner.fit_to_sample(
                (phones.with_values(self.purity_classes[phones.values]), self._to_classes(units))
                for phones, units in bounded_batches
            )
        classes = torch.cat([self.unit_classes.classes[units.values[units.mask]] for _, units in sample])
        counts = classes.bincount(minlength=self.unit_classes.num_classes)[1:] + 1
        self.log_prior.copy_((counts / counts.sum()).log())

    def finish(self, batches: BatchIterator) -> None:
        """Estimate `log_purity` from the trained model's posteriors on the first `batches`."""
        if self.config.purity:
            counts = torch.full_like(self.log_purity, 0.01)
            for phones, _ in islice(batches, NUM_PURITY_BATCHES):
                logits = self._compute_logits(phones)
                posteriors = logits.values.softmax(dim=-1)[..., 1:] * logits.mask[..., None]
                slot_classes = self._get_purity_classes(phones).repeat_interleave(self.config.slots)
                counts.index_add_(0, slot_classes, posteriors.flatten(0, 1))
            self.log_purity.copy_((counts / counts.sum(dim=0)).log())

    def forward(self, phones: PaddedBatch, units: PaddedBatch) -> Tensor:
        """Return the summed CTC loss.

        Args:
            phones: Phone ids, `(batch, phones)`.
            units: Target unit ids, `(batch, units)`.
        """
        targets = self._to_classes(units)
        return compute_ctc_loss(_repeat_slots(self._compute_logits(phones), count_ctc_frames(targets)), targets)

    def generate(self, phones: PaddedBatch, config: DecodeConfig) -> list[tuple[np.ndarray, bool]]:
        """Decode units.

        If a phone's probability is spread over many units, the blank outscores each of them, and greedy CTC decoding
        would delete the phone. So every phone that probably has a unit emits its best one, in its anchor slot. Its
        other slots emit their best unit if it outscores the blank.

        Args:
            phones: Phone ids, `(batch, phones)`.
            config: Provides `prior_scale` and `blank_penalty`.

        Returns:
            For each sentence, its units (never empty) and True, since this model never truncates an output.
        """
        logits = self._compute_logits(phones)
        log_probs = logits.values.log_softmax(dim=-1)
        phone_slot_shape = (-1, self.config.slots)
        is_phone = functional.pad(phones.mask, (NUM_BOUNDARY_PHONES,) * 2)
        expected_units = (1 - log_probs[..., BLANK].exp()).unflatten(1, phone_slot_shape).sum(dim=-1) * is_phone
        # At most the sentence's maximum, so that at least one phone emits a unit.
        threshold = expected_units.amax(dim=1, keepdim=True).clamp(max=MIN_EXPECTED_UNITS)
        has_unit = is_phone & (expected_units >= threshold)
        # The most probable unit is often shared by many phones. Choosing it would lose more content in each round.
        log_purity = self.log_purity[self._get_purity_classes(phones)]
        score_bias = self.config.purity * log_purity - config.prior_scale * self.log_prior
        scores, best_indices = (log_probs[..., 1:].unflatten(1, phone_slot_shape) + score_bias[:, :, None]).max(dim=-1)
        classes = best_indices.flatten(1) + 1
        beats_blank = log_probs.gather(-1, classes[..., None])[..., 0] > log_probs[..., BLANK] - config.blank_penalty
        is_anchor = functional.one_hot(scores.argmax(dim=-1), self.config.slots).bool() & has_unit[..., None]
        # The purity term rejects a neighboring phone's unit, which is still emitted if the model is confident.
        max_log_probs, greedy_classes = log_probs.max(dim=-1)
        fallback_classes = greedy_classes * (max_log_probs.exp() > CONFIDENCE_THRESHOLD) * (self.config.purity > 0)
        paths = logits.with_values(torch.where(is_anchor.flatten(1) | beats_blank, classes, fallback_classes))
        unit_by_class = self.unit_classes.units.cpu().numpy()
        sequences = (unit_by_class[path[path != BLANK]] for path in map(dedup_units, paths.to_arrays()))
        return [(units if self.repeats else dedup_units(units), True) for units in sequences]

    def _to_classes(self, units: PaddedBatch) -> PaddedBatch:
        return units.with_values(self.unit_classes.classes[units.values])

    def _get_purity_classes(self, phones: PaddedBatch) -> Tensor:
        """Return the row of `log_purity` for each phone, including the boundary phones."""
        return self.purity_classes[phones.add_boundary_tokens(self.boundary_phone, NUM_BOUNDARY_PHONES).values]

    def _compute_logits(self, phones: PaddedBatch) -> PaddedBatch:
        """Return the logits of every slot, `(batch, slots * (phones + 2 * NUM_BOUNDARY_PHONES), classes)`."""
        phone_ids, lengths = phones.add_boundary_tokens(self.boundary_phone, NUM_BOUNDARY_PHONES)
        hidden = self.stack(PaddedBatch(self.embedding(self.phone_components[phone_ids]).sum(dim=2), lengths))
        slots = functional.gelu(self.slot_projection(hidden.values)).view(len(phone_ids), -1, self.config.width)
        logits = self.output(slots)
        if self.aligner:
            # CTC alone may converge to emitting each phone's units in a neighbor's slots, which defeats purity.
            log_ratios = self.aligner.emissions[:, 1:] + math.log(self.unit_classes.num_classes)
            prior = functional.pad(log_ratios, (1, 0))[self.purity_classes[phone_ids]]
            logits = (logits.unflatten(1, (-1, self.config.slots)) + prior[:, :, None]).flatten(1, 2)
        return PaddedBatch(logits, hidden.lengths * self.config.slots)


def _repeat_slots(logits: PaddedBatch, min_lengths: Tensor) -> PaddedBatch:
    """Upsample each sentence that has fewer slots than `min_lengths`, as happens with slow speech and long silences."""
    if not (min_lengths > logits.lengths).any():
        return logits
    lengths = logits.lengths.maximum(min_lengths)
    slot_indices = torch.arange(int(lengths.max()), device=lengths.device) * logits.lengths[:, None] // lengths[:, None]
    rows = torch.arange(len(lengths), device=lengths.device)[:, None]
    return PaddedBatch(logits.values[rows, slot_indices.minimum(logits.lengths[:, None] - 1)], lengths)
