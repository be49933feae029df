"""The k-means tokenizer: average pooling over a fixed number of frames, then the nearest centroid."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from istp_cli.models.metadata import ModelMetadata
from istp_cli.models.nn.batch import PaddedBatch
from istp_cli.models.s2u.base import TokenizerModel

MAX_DISTANCES_PER_BLOCK = 1 << 22


def pool_frames(frames: Tensor, width: int) -> Tensor:
    """Average `frames` `(n, dim)` over groups of `width`, to `(ceil(n / width), dim)`. The last may be shorter."""
    num_frames, dim = frames.shape
    padding = (width - num_frames % width) % width
    sums = functional.pad(frames, (0, 0, 0, padding)).reshape(-1, width, dim).sum(dim=1)
    return sums / (num_frames - torch.arange(0, num_frames, width, device=frames.device)).clamp(max=width)[:, None]


def find_nearest_centroids(points: Tensor, centroids: Tensor) -> Tensor:
    """Return, for each of `points` `(n, dim)`, the index of the nearest of `centroids` `(k, dim)`."""
    squared_norms = centroids.square().sum(dim=1)
    # Tracing would fix the number of blocks.
    blocks = [points] if torch.jit.is_tracing() else points.split(max(1, MAX_DISTANCES_PER_BLOCK // len(centroids)))
    return torch.cat([torch.addmm(squared_norms, block, centroids.T, alpha=-2).argmin(dim=1) for block in blocks])


class KMeansTokenizer(TokenizerModel):
    """Emits one of `num_clusters` units for every `width_frames` encoder frames of `feature_dim`."""

    centroids: Tensor

    def __init__(self, num_clusters: int, feature_dim: int, width_frames: int) -> None:
        super().__init__()
        self.width_frames = width_frames
        self.register_buffer("centroids", torch.zeros(num_clusters, feature_dim))

    def tokenize(self, features: PaddedBatch) -> list[np.ndarray]:
        return [self.forward_onnx(frames).cpu().numpy() for frames in features.to_tensors()]

    def forward_onnx(self, features: Tensor) -> Tensor:
        return find_nearest_centroids(pool_frames(features, self.width_frames), self.centroids)


def build_kmeans_tokenizer(metadata: ModelMetadata) -> KMeansTokenizer:
    """Build a tokenizer of the size that `metadata` gives, with zero centroids."""
    return KMeansTokenizer(metadata.num_units, metadata.feature_dim, metadata.config.kmeans.width_frames)
