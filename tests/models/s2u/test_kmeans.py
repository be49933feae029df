"""The k-means tokenizer's operations."""

import torch

from istp_cli.models.s2u.kmeans import find_nearest_centroids, pool_frames


def test_pooling_and_nearest_centroid_match_naive_implementations(monkeypatch):
    monkeypatch.setattr("istp_cli.models.s2u.kmeans.MAX_DISTANCES_PER_BLOCK", 64)
    points, centroids = torch.randn(2, 51, 5, generator=torch.Generator().manual_seed(0))
    assert torch.equal(find_nearest_centroids(points, centroids), torch.cdist(points, centroids).argmin(dim=1))
    for width in (1, 4, 60):
        torch.testing.assert_close(
            pool_frames(points, width), torch.stack([run.mean(dim=0) for run in points.split(width)])
        )
