"""The autoregressive text-to-unit model.

Plain BART needs far more than hours of speech to learn its alignment. With `monotonic`, self-attention has an ALiBi
bias, and cross-attention is biased towards the phone that a monotonic aligner infers from the previous units. That
position depends on the prefix alone, so the model stays autoregressive, and training matches decoding.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from istp_cli.config import BartConfig, DecodeConfig
from istp_cli.models.nn.batch import LENGTH_MULTIPLE, PaddedBatch
from istp_cli.models.nn.incremental_decoder import IncrementalDecoderLayer
from istp_cli.models.nn.linear import Linear, prepack_linear
from istp_cli.models.nn.trainable import BatchIterator, TrainableModel
from istp_cli.models.nn.vocabulary import UnitClassMap
from istp_cli.models.t2u.bart_layers import BartStack
from istp_cli.models.t2u.beam_search import EOS, run_beam_search
from istp_cli.models.t2u.monotonic_alignment import LOG_ZERO, MonotonicAligner
from istp_cli.text.phone_ids import PhoneSet

# The mean and standard deviation of each head's Gaussian cross-attention bias, in phones after the aligned position.
HEAD_OFFSETS = (0.0, 1.0, 2.0, 1.0)
HEAD_WIDTHS = (0.5, 0.5, 0.7, 3.0)
# Lower biases would give denormal attention weights, which CPUs multiply slowly.
MIN_ATTENTION_BIAS = -30.0
# The output length limit. Speech has about two frames per phone, and at most one unit per frame.
MAX_LENGTH_PER_PHONE = 5
MAX_LENGTH_MARGIN = 50


class BartT2U(TrainableModel):
    """A BART encoder-decoder from phones to units.

    Args:
        config: The network size, and whether attention has the monotonic biases.
        phone_set: The input vocabulary.
        active_units: The unit ids that occur in the training data. Only these are predicted.
        num_units: The unit vocabulary size.
        repeats: Whether an output may contain the same unit twice in a row.
    """

    def __init__(
        self,
        config: BartConfig,
        phone_set: PhoneSet,
        active_units: Sequence[int],
        num_units: int,
        repeats: bool = False,
    ) -> None:
        super().__init__()
        self.config = config
        self.repeats = repeats
        self.boundary_phone = len(phone_set)
        self.unit_classes = UnitClassMap(active_units, num_units, first_class=EOS + 1)
        num_classes = self.unit_classes.num_classes
        # One embedding table, as in BART. Its rows are EOS, the units, the phones and the boundary phone.
        self.shared = nn.Embedding(num_classes + len(phone_set) + 1, config.width)
        self.encoder = BartStack(config, has_cross_attention=False)
        self.decoder = BartStack(config, has_cross_attention=True)
        self.output_bias = nn.Parameter(torch.zeros(num_classes))
        self.aligner = MonotonicAligner(len(phone_set) + 1, num_classes)
        for name, weight in self.named_parameters():
            if "embed_positions" in name and config.monotonic:
                nn.init.zeros_(weight)
            elif weight.ndim > 1:
                nn.init.normal_(weight, std=0.5 * config.width**-0.5)

    def fits_max_length(self, num_phones: int, num_units: int) -> bool:
        """Return whether an example of `num_phones` and `num_units` fits in `config.max_length` after padding."""
        return max(num_phones + 2, num_units + 1) + LENGTH_MULTIPLE <= self.config.max_length

    def prepare(self, batches: BatchIterator) -> None:
        """Fit the monotonic aligner to the first `batches` of phones and units."""
        if self.config.monotonic:
            self.aligner.fit_to_sample(
                (self.add_boundaries(phones), units.with_values(self.unit_classes.classes[units.values]))
                for phones, units in batches
            )

    def forward(self, phones: PaddedBatch, units: PaddedBatch) -> Tensor:
        """Return the summed cross-entropy.

        Args:
            phones: Phone ids, `(batch, phones)`.
            units: Target unit ids, `(batch, units)`.
        """
        classes = self.unit_classes.classes[units.values].masked_fill(~units.mask, EOS)
        classes = functional.pad(classes, (0, 1), value=EOS)
        loss_mask = PaddedBatch(classes, units.lengths + 1).mask
        logits = self.compute_logits(phones, classes)
        return functional.cross_entropy(logits[loss_mask], classes[loss_mask], reduction="sum")

    def compute_logits(self, phones: PaddedBatch, classes: Tensor) -> Tensor:
        """Return the teacher-forced logits, `(batch, length, classes)`.

        Args:
            phones: Phone ids, `(batch, phones)`.
            classes: Target classes, `(batch, length)`.
        """
        source = self.add_boundaries(phones)
        decoder_inputs = functional.pad(classes[:, :-1], (1, 0), value=EOS)
        aligned_positions = self.aligner.compute_positions(source, classes) if self.config.monotonic else None
        distances = self._compute_distances(decoder_inputs.shape[1])
        causal_bias = self.compute_alibi_bias(distances).masked_fill(distances < 0, -torch.inf)
        hidden = self.decoder(
            self.shared(decoder_inputs),
            causal_bias,
            self.encode(source),
            self.compute_cross_attention_bias(source, aligned_positions),
        )
        return functional.linear(hidden, self.shared.weight[: self.unit_classes.num_classes], self.output_bias)

    def generate(self, phones: PaddedBatch, config: DecodeConfig) -> list[tuple[np.ndarray, bool]]:
        """Decode by beam search.

        Args:
            phones: Phone ids, `(batch, phones)`.
            config: The beam size and `max_units_per_phone`.

        Returns:
            For each sentence, its units (never empty), and whether it reached EOS within the length limit.
        """
        max_lengths = (phones.lengths * MAX_LENGTH_PER_PHONE + MAX_LENGTH_MARGIN).clamp(max=self.config.max_length)
        state = _BartDecoderState(self, self.add_boundaries(phones), int(max_lengths.max()), config.max_units_per_phone)
        hypotheses = run_beam_search(state, max_lengths, config.beam)
        unit_by_class = self.unit_classes.units.cpu().numpy()
        return [(unit_by_class[classes], has_eos) for classes, has_eos in hypotheses]

    def add_boundaries(self, phones: PaddedBatch) -> PaddedBatch:
        """Return `phones` with one boundary phone at each end: the encoder's source sequence."""
        return phones.add_boundary_tokens(self.boundary_phone, 1)

    def encode(self, source: PaddedBatch) -> Tensor:
        """Return the encoder output `(batch, length, width)` for a `source` from `add_boundaries`."""
        bias = self.compute_alibi_bias(self._compute_distances(source.values.shape[1]))
        bias = bias.masked_fill(~source.mask[:, None, None], -torch.inf)
        return self.encoder(self.shared(source.values + self.unit_classes.num_classes), bias)

    def compute_alibi_bias(self, distances: Tensor) -> Tensor:
        """Map `distances` `(queries, keys)` to the bias `(1, heads, queries, keys)`. It is zero unless `monotonic`."""
        slopes = torch.logspace(0, -4, self.config.heads, base=2, device=distances.device) * self.config.monotonic
        return (-slopes[None, :, None, None] * distances.abs()).clamp(min=MIN_ATTENTION_BIAS)

    def compute_cross_attention_bias(self, source: PaddedBatch, aligned_positions: Tensor | None) -> Tensor:
        """Return a bias that broadcasts to `(batch, heads, queries, source length)`.

        Args:
            source: The result of `add_boundaries`.
            aligned_positions: Each query's source position, `(batch, queries)`, or None to mask only the padding.
        """
        padding_bias = torch.where(source.mask, 0.0, -torch.inf)[:, None, None]
        if aligned_positions is None:
            return padding_bias
        device = aligned_positions.device
        head_indices = torch.arange(self.config.heads) % len(HEAD_OFFSETS)
        offsets, widths = torch.tensor([HEAD_OFFSETS, HEAD_WIDTHS])[:, head_indices, None, None].to(device)
        distances = torch.arange(source.values.shape[1], device=device) - aligned_positions[:, None, :, None]
        return ((distances - offsets) / widths).square_().mul_(-0.5).clamp_(min=MIN_ATTENTION_BIAS).add_(padding_bias)

    @cached_property
    def incremental_decoder(self) -> tuple[list[IncrementalDecoderLayer], nn.Module]:
        """The prepacked decoder layers and output layer. Weight updates after the first decoding are not reflected."""
        output_layer = Linear(self.shared.weight[: self.unit_classes.num_classes].detach(), self.output_bias.detach())
        layers = [IncrementalDecoderLayer(layer, self.config.heads, is_opt=False) for layer in self.decoder.layers]
        return layers, prepack_linear(output_layer, torch.float32)

    def _compute_distances(self, length: int) -> Tensor:
        positions = torch.arange(length, device=self.output_bias.device)
        return positions[:, None] - positions


class _BartDecoderState:
    """The KV caches and alignment state of a batch of hypotheses. It implements `beam_search.DecoderState`."""

    def __init__(self, model: BartT2U, source: PaddedBatch, max_length: int, max_units_per_phone: int) -> None:
        self.model = model
        self.source = source
        self.max_units_per_phone = max_units_per_phone
        self.layers, self.output_layer = model.incremental_decoder
        encoded = model.encode(source)
        self.source_key_values = [layer.layer.encoder_attn.project_key_value(encoded) for layer in self.layers]
        self.kv_caches = [layer.allocate_kv_cache(len(encoded), max_length) for layer in self.layers]
        # The last step's self-attention bias. Each earlier step uses a suffix of it.
        self.alibi_bias = model.compute_alibi_bias(torch.arange(max_length, device=encoded.device).flip(0)[None])
        self.log_alpha = model.aligner.initialize_log_alpha(source)
        self.phone_index = torch.zeros_like(source.lengths)
        self.units_on_phone = torch.zeros_like(source.lengths)

    def select_rows(self, rows: Tensor, num_steps: int) -> None:
        self.log_alpha = self.log_alpha[rows]
        self.phone_index = self.phone_index[rows]
        self.units_on_phone = self.units_on_phone[rows]
        # With an unchanged row count, rows are only reordered within a beam, whose rows have the same source.
        is_resized = len(rows) != len(self.source.lengths)
        if is_resized:
            self.source = PaddedBatch(self.source.values[rows], self.source.lengths[rows])
            self.source_key_values = [key_value[:, rows] for key_value in self.source_key_values]
        for index, kv_cache in enumerate(self.kv_caches):
            if is_resized:
                self.kv_caches[index] = self.layers[index].allocate_kv_cache(len(rows), kv_cache.shape[3])
            self.kv_caches[index][:, :, :, :num_steps] = kv_cache[:, rows, :, :num_steps]

    def compute_log_probs(self, previous_classes: Tensor, step: int) -> Tensor:
        is_monotonic = self.model.config.monotonic
        if is_monotonic and step:
            self._advance_alignment(previous_classes)
        aligned_positions = self.log_alpha.argmax(dim=-1, keepdim=True) if is_monotonic else None
        hidden = self.model.decoder.add_positions(self.model.shared(previous_classes[:, None]), step)
        # Cloned, since CUDA's attention kernel assumes that a bias starts at an aligned address.
        self_bias = self.alibi_bias[..., -1 - step :].clone()
        cross_bias = self.model.compute_cross_attention_bias(self.source, aligned_positions)
        for layer, kv_cache, source_key_value in zip(self.layers, self.kv_caches, self.source_key_values, strict=True):
            hidden = layer(hidden, kv_cache, self_bias, source_key_value, cross_bias)
        log_probs = self.output_layer(hidden[:, 0]).log_softmax(dim=-1)
        # At step 0 the previous class is EOS, so this bans an empty output as well as a repeated unit.
        if not (step and self.model.repeats):
            log_probs.scatter_(1, previous_classes[:, None], -torch.inf)
        return self._apply_alignment_constraints(log_probs) if is_monotonic else log_probs

    def _advance_alignment(self, classes: Tensor) -> None:
        log_alpha = self.model.aligner.update_log_alpha(self.log_alpha, self.source, classes)
        min_index = (self.phone_index + self._must_advance()).minimum(self.source.lengths - 1)
        is_before_min_index = torch.arange(log_alpha.shape[1], device=log_alpha.device) < min_index[:, None]
        self.log_alpha = log_alpha.masked_fill(is_before_min_index, LOG_ZERO)
        phone_index = self.log_alpha.argmax(dim=-1)
        self.units_on_phone = torch.where(phone_index > self.phone_index, 1, self.units_on_phone + 1)
        self.phone_index = phone_index

    def _must_advance(self) -> Tensor:
        return self.units_on_phone >= self.max_units_per_phone

    def _apply_alignment_constraints(self, log_probs: Tensor) -> Tensor:
        """Ban EOS before the last phones, and more than `max_units_per_phone` units on one phone."""
        last_index = self.source.lengths - 1
        indices = torch.stack([self.phone_index, (self.phone_index + 1).minimum(last_index)], dim=1)
        emissions = self.model.aligner.emissions[self.source.values.gather(1, indices)]
        current_emissions, next_emissions = emissions.unbind(dim=1)
        stays_on_phone = (next_emissions < current_emissions) | (self.phone_index == last_index)[:, None]
        is_banned = self._must_advance()[:, None] & stays_on_phone
        is_banned[:, EOS] = self.phone_index < last_index - 2
        return log_probs + LOG_ZERO * is_banned
