"""Fitting k-means with Lloyd's algorithm, updating the centroids after each block of points instead of each pass."""

import numpy as np
import torch
from torch import Tensor

from istp_cli.errors import ModelError
from istp_cli.models.nn.device import has_fast_bf16
from istp_cli.progress import Progress

INIT_POINTS_PER_CLUSTER = 4
INIT_ROUNDS = 16
BLOCKS_PER_PASS = 16
MAX_DISTANCES_PER_TILE = 1 << 21
# Fitting stops when a pass lowers the inertia by less than this fraction.
CONVERGENCE_TOLERANCE = 0.001


def fit_centroids(points: Tensor, num_clusters: int, max_passes: int, seed: int) -> Tensor:
    """Return the centroids `(num_clusters, dim)`.

    Args:
        points: `(n, dim)`, on any device.
        num_clusters: At most the number of distinct points.
        max_passes: The limit on passes over `points`.
        seed: Seeds the initialization and the order of the points.
    """
    rng = np.random.default_rng(seed)
    mean = points.mean(dim=0)
    order = torch.from_numpy(rng.permutation(len(points))).to(points.device)
    distinct_indices = find_distinct_rows(points, order, max(2000, INIT_POINTS_PER_CLUSTER * num_clusters))
    if len(distinct_indices) < num_clusters:
        raise ModelError(
            f"the features have {len(distinct_indices)} distinct frames, fewer than the {num_clusters} clusters. "
            "Give more speech, or fewer clusters."
        )
    with Progress("k-means", max_passes) as progress:
        centroids = _initialize_centroids(points[distinct_indices] - mean, num_clusters, rng)
        # An extra cluster holds the points that have not been assigned yet.
        labels = torch.full((len(points),), num_clusters, device=points.device)
        sums = points.new_zeros(num_clusters + 1, points.shape[1])
        counts = labels.new_zeros(num_clusters + 1)
        total_squares = sum(float((chunk - mean).square().sum()) for chunk in points.split(1024))
        inertia = np.inf
        for _ in range(max_passes):
            for block in order.chunk(BLOCKS_PER_PASS):
                index = _CentroidIndex(centroids)
                for tile in block.split(index.tile_size):
                    labels[tile] = _reassign_points(points.index_select(0, tile).sub_(mean), labels[tile], index, sums)
                counts = labels.bincount(minlength=num_clusters + 1)[:-1, None]
                centroids = torch.where(counts > 0, sums[:-1] / counts, centroids)
            progress.advance()
            previous_inertia = inertia
            inertia = total_squares - float((counts * centroids.square()).sum(dtype=torch.float64))
            if previous_inertia - inertia <= CONVERGENCE_TOLERANCE * abs(inertia):
                break
    return centroids + mean


def find_distinct_rows(points: Tensor, order: Tensor | None = None, limit: int | None = None) -> list[int]:
    """Return the index of the first occurrence of each distinct row.

    Args:
        points: `(n, dim)`.
        order: The row indices to scan. By default all rows, in order.
        limit: Stop after this many distinct rows.
    """
    rows = points.cpu().numpy()
    index_by_hash: dict[int, int] = {}
    for index in range(len(rows)) if order is None else order.tolist():
        index_by_hash.setdefault(hash(rows[index].tobytes()), index)
        if len(index_by_hash) == limit:
            break
    return list(index_by_hash.values())


class _CentroidIndex:
    """Nearest-centroid search. In bf16, near ties may resolve either way, which does not harm the fit."""

    def __init__(self, centroids: Tensor) -> None:
        self._dtype = torch.bfloat16 if has_fast_bf16(centroids.device) else torch.float32
        self._centroids = centroids.to(self._dtype)
        self._half_squared_norms = self._centroids.float().square().sum(dim=1) / 2
        self.tile_size = max(256, min(1024, MAX_DISTANCES_PER_TILE // len(centroids))) * (1 if centroids.is_cpu else 16)

    def find_nearest(self, points: Tensor) -> Tensor:
        scores = (points.to(self._dtype) @ self._centroids.T).float().sub_(self._half_squared_norms)
        # NumPy's argmax is vectorized, and torch's is not.
        return torch.from_numpy(scores.numpy().argmax(axis=1)) if points.is_cpu else scores.argmax(dim=1)


def _reassign_points(points: Tensor, old_labels: Tensor, index: _CentroidIndex, sums: Tensor) -> Tensor:
    """Return the new labels of `points`, and update the clusters' `sums` in place for those that changed."""
    labels = index.find_nearest(points)
    changed_indices = (labels != old_labels).nonzero()[:, 0]
    changed_points = points.index_select(0, changed_indices)
    sums.index_add_(0, labels[changed_indices], changed_points)
    sums.index_add_(0, old_labels[changed_indices], changed_points, alpha=-1)
    return labels


def _initialize_centroids(candidates: Tensor, num_clusters: int, rng: np.random.Generator) -> Tensor:
    """Run k-means++ in at most `INIT_ROUNDS` rounds, which sample geometrically growing numbers of centroids."""
    selected_indices = np.zeros(0, np.int64)
    distances = np.full(len(candidates), 1e30)
    for count in np.unique(np.geomspace(1, num_clusters, INIT_ROUNDS).round().astype(int)):
        probabilities = distances / distances.sum()
        new_indices = rng.choice(len(candidates), count - len(selected_indices), replace=False, p=probabilities)
        selected_indices = np.append(selected_indices, new_indices)
        if count < num_clusters:
            new_centroids = candidates[new_indices]
            index = _CentroidIndex(new_centroids)
            new_distances = [
                (tile - new_centroids[index.find_nearest(tile)]).square().sum(dim=1)
                for tile in candidates.split(index.tile_size)
            ]
            # The floor keeps a point's probability positive if its distance rounds to zero.
            distances = np.minimum(distances, torch.cat(new_distances).clamp(min=1e-20).cpu().numpy())
            distances[selected_indices] = 0
    return candidates[selected_indices]
