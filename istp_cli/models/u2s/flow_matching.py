"""Conditional flow matching: a velocity field from Gaussian noise at time 0 to mel frames at time 1."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from istp_cli.config import SynthesisConfig, U2SConfig
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.u2s.dit import FlowTransformer

# The standard deviation of normalized mel frames around the coarse decoder's prediction.
PRIOR_STD = 0.35


class FlowCondition(NamedTuple):
    """The flow's conditioning inputs.

    Attributes:
        reference: Normalized mel frames, `(batch, time, bins)`, zero where they must be generated.
        cond_mask: True for the given frames of `reference`, `(batch, time)`.
        prior_mean: With `upsampling=durations`, the coarse mel frames, `(batch, time, bins)`.
        hidden: With `upsampling=durations`, the coarse decoder's hidden states, `(batch, time / patch, width)`.
        units: With `upsampling=cross_attention`, the encoded units, `(batch, units + 1, width)`.
    """

    reference: PaddedBatch
    cond_mask: Tensor
    prior_mean: Tensor | None = None
    hidden: Tensor | None = None
    units: PaddedBatch | None = None


class FlowMatching(nn.Module):
    """The flow matching loss and sampler around a FlowTransformer.

    Args:
        config: The de-tokenizer's config.
    """

    def __init__(self, config: U2SConfig) -> None:
        super().__init__()
        self.config = config.flow
        self.patch_size = config.patch
        # Each frame contributes its noisy bins, its conditioning bins and its mask.
        input_dim = config.patch * (2 * config.mel.bins + 1)
        output_dim = config.patch * config.mel.bins
        if config.upsampling == "durations":
            self.network = FlowTransformer(config.flow, input_dim + config.durations.width, output_dim, None)
        else:
            self.network = FlowTransformer(config.flow, input_dim, output_dim, config.units.width)

    def compute_loss(self, mel: Tensor, condition: FlowCondition, noise: Tensor, uniform_samples: Tensor) -> Tensor:
        """Return the velocity's mean squared error per frame, summed over the frames outside `cond_mask`.

        Args:
            mel: The normalized target frames, `(batch, time, bins)`.
            condition: The conditioning inputs.
            noise: Standard normal samples with the shape of `mel`.
            uniform_samples: `(3, batch)`: the flow time, and two samples that decide which conditions are dropped.
        """
        flow_time, drop_both_sample, drop_reference_sample = uniform_samples
        use_units = drop_both_sample >= self.config.drop_both
        use_reference = use_units & (drop_reference_sample >= self.config.drop_reference)
        noisy_mel = noise.lerp(mel, flow_time[:, None, None])
        velocity = self._predict_velocity(noisy_mel, flow_time, condition, use_reference, use_units)
        errors = (velocity - (mel - noise)).square().mean(dim=-1)
        return (errors * (condition.reference.mask & ~condition.cond_mask)).sum()

    def sample(self, noise: Tensor, condition: FlowCondition, config: SynthesisConfig) -> Tensor:
        """Return normalized mel frames, by Euler integration with sway sampling and classifier-free guidance.

        Args:
            noise: Standard normal samples, `(batch, time, bins)`.
            condition: The conditioning inputs.
            config: Provides `steps`, `sway`, `temperature` and `guidance`.
        """
        uniform_times = torch.linspace(0, 1, config.steps + 1, device=noise.device)
        flow_times = uniform_times + config.sway * ((math.pi / 2 * uniform_times).cos() - 1 + uniform_times)
        mel = noise * config.temperature
        all_true = torch.ones(len(noise), dtype=torch.bool, device=noise.device)
        for flow_time, step_size in zip(flow_times, flow_times.diff(), strict=False):
            batch_time = flow_time.expand(len(noise))
            velocity = self._predict_velocity(mel, batch_time, condition, all_true, all_true)
            if config.guidance:
                unconditional_velocity = self._predict_velocity(mel, batch_time, condition, ~all_true, ~all_true)
                velocity += config.guidance * (velocity - unconditional_velocity)
            mel = mel + step_size * velocity
        return mel

    def _predict_velocity(
        self, noisy_mel: Tensor, flow_time: Tensor, condition: FlowCondition, use_reference: Tensor, use_units: Tensor
    ) -> Tensor:
        """Return the analytic velocity for frames that are Gaussian around the prior mean, plus a learned residual."""
        time = flow_time[:, None, None]
        use_units = use_units[:, None, None]
        cond_mask = condition.cond_mask[..., None]
        if condition.prior_mean is None:
            prior_mean, prior_std = noisy_mel.new_zeros(()), noisy_mel.new_ones(())
        else:
            prior_mean, prior_std = condition.prior_mean * use_units, torch.where(use_units, PRIOR_STD, 1.0)
        marginal_std = ((time * prior_std) ** 2 + (1 - time) ** 2).sqrt()
        standardized = (noisy_mel - time * prior_mean) / marginal_std
        cond_mel = torch.where(cond_mask, condition.reference.values * use_reference[:, None, None], prior_mean)
        # The noisy frames are zeroed under `cond_mask`, since they would leak a reference that was dropped.
        inputs = torch.cat([standardized * ~cond_mask, cond_mel, cond_mask], dim=-1)
        patches = (inputs * condition.reference.mask[..., None]).unflatten(1, (-1, self.patch_size)).flatten(2)
        if condition.hidden is not None:
            patches = torch.cat([patches, condition.hidden * use_units], dim=-1)
        encoded_units = condition.units
        if encoded_units is not None:
            encoded_units = encoded_units.with_values(encoded_units.values * use_units)
        patch_counts = -(-condition.reference.lengths // self.patch_size)
        residual = self.network(PaddedBatch(patches, patch_counts), flow_time, encoded_units).view_as(noisy_mel)
        analytic_velocity = prior_mean + (time * prior_std**2 - (1 - time)) / marginal_std * standardized
        return analytic_velocity + prior_std / marginal_std * residual
