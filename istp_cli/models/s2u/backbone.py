"""The network under every trained tokenizer: encoder features at 50 Hz to hidden frames at 25 Hz."""

from collections.abc import Iterable
from itertools import islice

import torch
from torch import Tensor, nn
from torch.nn import functional

from istp_cli.config import Config, S2UNetworkConfig
from istp_cli.models.encoder.encoder import TrainableLayers
from istp_cli.models.nn.batch import LENGTH_MULTIPLE, PaddedBatch
from istp_cli.models.nn.conv_stack import ConvStack
from istp_cli.models.nn.trainable import BatchIterator, TrainableModel
from istp_cli.utils.frames import MAX_SINGLE_WINDOW_FRAMES, iter_windows

NORMALIZATION_BATCHES = 30


class Backbone(nn.Module):
    """Optional trainable encoder layers, feature normalization, stacking of frame pairs, and a `ConvStack`.

    Args:
        config: The size of the network and its dropout rates.
        feature_dim: The dimension of the input features.
        encoder_layers: Pretrained layers to fine-tune on top of the features.
    """

    mean: Tensor
    scale: Tensor

    def __init__(
        self, config: S2UNetworkConfig, feature_dim: int, encoder_layers: TrainableLayers | None = None
    ) -> None:
        super().__init__()
        self.config = config
        # The trainer selects `encoder_learning_rate` by this attribute's name.
        self.encoder_layers = encoder_layers
        self.max_frames = MAX_SINGLE_WINDOW_FRAMES
        if encoder_layers:
            feature_dim = encoder_layers.output_dim
            # Rounded down, since a batch is padded to a multiple of LENGTH_MULTIPLE.
            self.max_frames = encoder_layers.max_input_frames // LENGTH_MULTIPLE * LENGTH_MULTIPLE
        self.has_fixed_statistics = False
        """Set after a warm start, whose weights depend on the earlier `mean` and `scale`."""
        self.register_buffer("mean", torch.zeros(feature_dim))
        self.register_buffer("scale", torch.ones(feature_dim))
        self.input = nn.Linear(2 * feature_dim, config.width)
        self.stack = ConvStack(config)

    @torch.no_grad()
    def fit_normalization(self, batches: Iterable[PaddedBatch]) -> None:
        """Estimate each channel's `mean` and `scale` from `batches`: a few encoder channels dominate the others."""
        if self.has_fixed_statistics:
            return
        samples = (batch.slice_time(0, self.max_frames) for batch in islice(batches, NORMALIZATION_BATCHES))
        frames = torch.cat([self._apply_encoder_layers(batch)[batch.mask][::4] for batch in samples])
        self.mean.copy_(frames.mean(dim=0))
        self.scale.copy_(1 / frames.std(dim=0, correction=0).clamp(min=1e-4))

    def forward(self, features: PaddedBatch) -> PaddedBatch:
        """Map `features` `(batch, n, feature_dim)` to `(batch, ceil(n / 2), width)`, in windows if `n` is large."""
        if self.encoder_layers and len(features.lengths) > 1 and features.values.shape[1] > self.max_frames:
            # Attention spans a whole window, so an utterance's windows must not depend on its batch.
            outputs = [self(PaddedBatch.from_tensors([frames])).to_tensors()[0] for frames in features.to_tensors()]
            return PaddedBatch.from_tensors(outputs)
        window_outputs = []
        for start, end, keep_start, keep_end in iter_windows(features.values.shape[1], self.max_frames):
            window = features.slice_time(start, end)
            hidden = self._compute_hidden(window.with_values(self._apply_encoder_layers(window)))
            window_outputs.append(hidden[:, (keep_start - start) // 2 : (keep_end - start) // 2])
        return PaddedBatch(torch.cat(window_outputs, dim=1), (features.lengths + 1) // 2)

    def forward_unbatched(self, frames: Tensor) -> Tensor:
        """Map `frames` `(n, feature_dim)` to `(ceil(n / 2), width)` in one window, with traceable operators."""
        if self.encoder_layers:
            frames = self.encoder_layers(frames, None)
        return self.forward_encoder_output(frames)

    def forward_encoder_output(self, frames: Tensor) -> Tensor:
        """Do as `forward_unbatched`, for `frames` that have already passed through `encoder_layers`."""
        length = torch.ones_like(frames[:, 0], dtype=torch.long).sum(dim=0, keepdim=True)
        padded_frames = functional.pad(frames, (0, 0, 0, frames.shape[0] % 2))
        return self._compute_hidden(PaddedBatch(padded_frames[None], length))[0]

    def _compute_hidden(self, features: PaddedBatch) -> Tensor:
        batch_size, num_frames, dim = features.values.shape
        frame_mask = features.mask[..., None].float()
        scale = self.scale
        if self.training:
            frame_mask = frame_mask * (torch.rand_like(frame_mask) >= self.config.frame_dropout)
            scale = functional.dropout(scale.expand(batch_size, 1, dim), self.config.channel_dropout)
        normalized = (features.values - self.mean).mul_(scale).mul_(frame_mask)
        frame_pairs = normalized.reshape(batch_size, num_frames // 2, 2 * dim)
        return self.stack(PaddedBatch(self.input(frame_pairs), (features.lengths + 1) // 2)).values

    def _apply_encoder_layers(self, features: PaddedBatch) -> Tensor:
        if not self.encoder_layers:
            return features.values
        mask = features.mask
        lengths = [length for length in features.lengths.tolist() if length]
        outputs = features.values.new_zeros(*mask.shape, len(self.mean))
        if not lengths:
            return outputs
        return outputs.masked_scatter(mask[..., None], self.encoder_layers(features.values[mask], lengths))


class BackboneModel(TrainableModel):
    """A trainable model on top of `backbone`, whose feature normalization is fitted before the first step."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def prepare(self, batches: BatchIterator) -> None:
        self.backbone.fit_normalization(features for features, _ in batches)

    def get_encoder_layers(self) -> list[nn.Module]:
        """Return the backbone's fine-tuned encoder layers."""
        return list(self.backbone.encoder_layers or ())


def build_backbone(config: Config, feature_dim: int) -> Backbone:
    """Build the backbone of `config.s2u` and `config.encoder` for features of `feature_dim`."""
    encoder_layers = TrainableLayers(config.encoder) if config.encoder.trainable_layers else None
    return Backbone(config.s2u, feature_dim, encoder_layers)
