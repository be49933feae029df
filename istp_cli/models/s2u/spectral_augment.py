"""Data augmentation of log-mel features, resampled in every step on the training device."""

import torch
from torch import Tensor
from torch.nn import functional

from istp_cli.config import SpectralAugmentConfig
from istp_cli.models.encoder.log_mel import FLOOR, features_to_power, get_band_edges, power_to_features
from istp_cli.models.nn.batch import PaddedBatch, round_up_length

MEL_FRAMES_PER_SECOND = 100
MAX_LOG2_TEMPO = 0.25
MAX_LOG2_WARP = 0.2
# In rows at 50 Hz.
MAX_LEADING_SILENCE_ROWS = 60
MAX_TRAILING_SILENCE_ROWS = 150
SILENCE_PROBABILITY = 0.3
MAX_TIME_MASK_FRAMES = 20
BABBLE_TALKERS = 4


def stretch_time(features: PaddedBatch, min_lengths: Tensor) -> PaddedBatch:
    """Change each utterance's tempo, and add silence around some.

    Args:
        features: Log-mel rows `(batch, time, 2 * bins)`.
        min_lengths: `(batch,)`, the rows that each utterance's CTC target needs.
    """
    batch_size, _, row_dim = features.values.shape
    device = features.values.device
    tempo = 2 ** (MAX_LOG2_TEMPO * (2 * torch.rand(batch_size, device=device) - 1))
    lengths = (features.lengths / tempo).long().maximum(min_lengths.minimum(features.lengths))
    # One draw for the batch, since one long silence would pad all the other utterances.
    has_silence = float(torch.rand(())) < SILENCE_PROBABILITY
    leading_rows = (torch.rand(batch_size, device=device) * MAX_LEADING_SILENCE_ROWS * has_silence).long()
    trailing_rows = (torch.rand(batch_size, device=device) * MAX_TRAILING_SILENCE_ROWS * has_silence).long()
    total_lengths = leading_rows + lengths + trailing_rows
    num_rows = round_up_length(int(total_lengths.max()))

    mel = features.values.view(batch_size, -1, row_dim // 2)
    offsets = torch.arange(2 * num_rows, device=device) - 2 * leading_rows[:, None]
    sources = (offsets * (features.lengths / lengths)[:, None]).clamp(min=0).minimum(2 * features.lengths[:, None] - 1)
    stretched = _interpolate(mel, sources[..., None], dim=1)
    is_speech = (offsets >= 0) & (offsets < 2 * lengths[:, None])
    stretched = stretched.where(is_speech[..., None], FLOOR)
    return PaddedBatch(stretched.view(batch_size, num_rows, row_dim), total_lengths)


def perturb_spectrum(features: PaddedBatch, config: SpectralAugmentConfig) -> PaddedBatch:
    """Apply frequency warping, reverberation, noise, a channel response and SpecAugment. The timing is unchanged.

    Args:
        features: Log-mel rows `(batch, time, 2 * bins)`.
        config: The probability of each perturbation.
    """
    batch_size, _, row_dim = features.values.shape
    mask = features.mask.repeat_interleave(2, dim=1)[..., None]
    mel = features.values.view(batch_size, -1, row_dim // 2)
    centers_hz = get_band_edges(mel.shape[2])[1:-1].float().to(mel.device)
    power = features_to_power(_warp_frequency(mel, centers_hz)) * mask
    power = power.where(~_draw_flags(power, config.reverb), _add_reverb(power))
    speech_level = _get_mean_power(power, mask)
    for noise, probability, min_snr_db, max_snr_db in (
        (_make_noise(power), config.noise, 0, 25),
        (_make_babble(power / speech_level), config.babble, 3, 22),
        (_make_noise(power), 0.5, 25, 60),
    ):
        gain = 10 ** (-_draw_uniform(power, min_snr_db, max_snr_db) / 10) * _draw_flags(power, probability)
        power = power + noise * (gain * speech_level / _get_mean_power(noise, mask))
    power = power * _make_channel_response(power, centers_hz, config.band_limit) * mask
    # The features' peak is normalized, but a click moves the speech below it.
    mel = power_to_features(power) - _draw_uniform(power, -0.05, 0.15)
    return features.with_values(_mask_spans(mel, mask, config.time_mask).reshape(features.values.shape))


def _draw_uniform(like: Tensor, low: float, high: float) -> Tensor:
    """Return one uniform sample for each utterance of `like`, `(batch, 1, 1)`."""
    return low + (high - low) * torch.rand(len(like), 1, 1, device=like.device)


def _draw_flags(like: Tensor, probability: float) -> Tensor:
    return _draw_uniform(like, 0, 1) < probability


def _draw_curves(like: Tensor, dim: int, num_knots: int) -> Tensor:
    """Piecewise-linear random curves along `dim`, through knots of unit variance."""
    knots = torch.randn(len(like), 1, num_knots, device=like.device)
    curves = functional.interpolate(knots, like.shape[dim], mode="linear", align_corners=True)
    return curves if dim == 2 else curves.mT


def _interpolate(mel: Tensor, positions: Tensor, dim: int) -> Tensor:
    """Sample `mel` along `dim` at fractional `positions`, which broadcast over the other dimensions."""
    lower = positions.floor().long()
    upper = positions.ceil().long()
    return torch.lerp(mel.take_along_dim(lower, dim), mel.take_along_dim(upper, dim), positions - lower)


def _get_mean_power(power: Tensor, mask: Tensor) -> Tensor:
    return ((power * mask).sum(dim=(1, 2), keepdim=True) / mask.sum(dim=(1, 2), keepdim=True)).clamp(min=1e-12)


def _warp_frequency(mel: Tensor, centers_hz: Tensor) -> Tensor:
    """Vocal tract length perturbation. F0 lies in the low bins, and is shifted apart from the formants."""
    formant_shift = _draw_uniform(mel, -MAX_LOG2_WARP, MAX_LOG2_WARP)
    f0_shift = _draw_uniform(mel, -MAX_LOG2_WARP, MAX_LOG2_WARP) * (-centers_hz / 400).exp()
    sources_hz = (centers_hz * 2 ** (formant_shift + f0_shift)).clamp(centers_hz[0], centers_hz[-1])
    upper = torch.searchsorted(centers_hz, sources_hz).clamp(1, len(centers_hz) - 1)
    positions = upper - (centers_hz[upper] - sources_hz) / (centers_hz[upper] - centers_hz[upper - 1])
    return _interpolate(mel, positions.clamp(0, len(centers_hz) - 1), dim=2)


def _add_reverb(power: Tensor) -> Tensor:
    """Add a tail that decays exponentially, with an RT60 of 0.1 to 0.8 s."""
    decay = 10 ** (-6 / (_draw_uniform(power, 0.1, 0.8) * MEL_FRAMES_PER_SECOND))
    tail = power * (1 - decay)
    # Each pass doubles the length of the impulse response.
    for delay in (1, 2, 4, 8, 16, 32):
        tail = tail + functional.pad(tail, (0, 0, delay, 0))[:, :-delay] * decay**delay
    return power + tail * _draw_fading(power) * 10 ** _draw_uniform(power, -1, 0.3)


def _draw_fading(like: Tensor) -> Tensor:
    """The fluctuation of a random signal's power about its mean. Higher bins average more DFT coefficients."""
    deviation = torch.linspace(0.9, 0.4, like.shape[2], device=like.device)
    return (torch.randn_like(like) * deviation - deviation**2 / 2).exp()


def _make_noise(like: Tensor) -> Tensor:
    """Colored noise with a varying level."""
    tilt = torch.linspace(0, 1, like.shape[2], device=like.device) * _draw_uniform(like, -3.5, 0.5)
    envelope = _draw_curves(like, 1, like.shape[1] // 25 + 2) * _draw_uniform(like, -0.3, 0.5).relu()
    return 10 ** (tilt + 0.4 * _draw_curves(like, 2, 10) + envelope) * _draw_fading(like)


def _make_babble(power: Tensor) -> Tensor:
    """The sum of other utterances of the batch, time-reversed so that they are unintelligible."""
    shifts = torch.randint(power.shape[1], (BABBLE_TALKERS,)).tolist()
    talkers = [power.roll((index + 1, shift), dims=(0, 1)) for index, shift in enumerate(shifts)]
    return torch.stack(talkers).sum(dim=0).flip(1) * _draw_fading(power)


def _make_channel_response(like: Tensor, centers_hz: Tensor, band_limit_probability: float) -> Tensor:
    """`(batch, 1, bins)`: a random equalizer, and sometimes a band-pass filter as narrow as a telephone's."""
    high_pass = 1 + (_draw_uniform(like, 50, 400) / centers_hz) ** 8
    low_pass = 1 + (centers_hz / (3200 * 2 ** _draw_uniform(like, -0.6, 1.2).relu())) ** 60
    band = torch.where(_draw_flags(like, band_limit_probability), 1 / (high_pass * low_pass), 1)
    return 10 ** (0.4 * _draw_curves(like, 2, 6)) * band


def _mask_spans(mel: Tensor, mask: Tensor, time_mask_fraction: float) -> Tensor:
    """SpecAugment (Park et al. 2019): two frequency masks, and time masks over about `time_mask_fraction`."""
    batch_size, num_frames, num_bins = mel.shape

    def draw_mask(size: int, num_spans: int, max_width: int) -> Tensor:
        centers, widths = torch.rand(2, batch_size, num_spans, 1, device=mel.device)
        return ((torch.arange(size, device=mel.device) - centers * size).abs() < widths * max_width / 2).any(dim=1)

    num_time_masks = round(time_mask_fraction * num_frames / (MAX_TIME_MASK_FRAMES / 2))
    is_masked = draw_mask(num_frames, num_time_masks, MAX_TIME_MASK_FRAMES)[..., None]
    is_masked = is_masked | draw_mask(num_bins, 2, num_bins // 6)[:, None]
    mean = (mel * mask).sum(dim=(1, 2), keepdim=True) / (mask.sum(dim=(1, 2), keepdim=True) * num_bins)
    return mel.where(~is_masked, mean)
