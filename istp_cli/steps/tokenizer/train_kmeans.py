"""Fitting a k-means tokenizer to a sample of stored features."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from istp_cli.config import Config, EncoderConfig, KMeansConfig
from istp_cli.errors import ModelError, TableError
from istp_cli.kaldi.scp import ScpTable
from istp_cli.models.metadata import METADATA_FILENAME, UNKNOWN_ENCODER, ModelMetadata
from istp_cli.models.nn.cuda import enable_determinism
from istp_cli.models.nn.device import get_default_device
from istp_cli.models.registry import save_model
from istp_cli.models.s2u.clustering import fit_centroids
from istp_cli.models.s2u.kmeans import KMeansTokenizer, pool_frames
from istp_cli.pipeline.step import acquire_file_lock
from istp_cli.progress import Progress
from istp_cli.steps.prepare.dump_features import load_feature_stats
from istp_cli.utils.hashing import hash_values

logger = logging.getLogger(__name__)
# A larger sample barely changes the centroids.
MAX_FRAMES_PER_CLUSTER = 400


def train_kmeans(scp_path: Path, output_dir: Path, config: Config) -> None:
    """Fit `config.kmeans` to all features in `scp_path`, and save the tokenizer in `output_dir`."""
    table = ScpTable(scp_path)
    fit_kmeans(table, sorted(table), load_feature_stats(scp_path), output_dir, config)


def fit_kmeans(
    table: ScpTable, keys: Sequence[str], feature_stats: Mapping[str, Any], output_dir: Path, config: Config
) -> None:
    """Fit and save a k-means tokenizer.

    Args:
        table: The features.
        keys: The utterances to sample from.
        feature_stats: The record of the feature dump, which names the encoder. It is empty for external features.
        output_dir: The model's directory.
        config: Supplies `kmeans` and `seed`.
    """
    kmeans_config = config.kmeans
    points = sample_frames(table, keys, kmeans_config, config.seed)
    logger.info(f"fitting {kmeans_config.clusters} clusters to {len(points):,} frames of {kmeans_config.width_ms} ms")
    with enable_determinism(device := get_default_device()):
        centroids = fit_centroids(points.to(device), kmeans_config.clusters, kmeans_config.iterations, config.seed)
    encoder_config = EncoderConfig(**feature_stats.get("encoder_config", {}))
    model_config = Config(seed=config.seed, kmeans=kmeans_config, encoder=encoder_config)
    with acquire_file_lock(output_dir / ".model.lock"):
        save_kmeans(output_dir, centroids, model_config, feature_stats.get("encoder", UNKNOWN_ENCODER))
    logger.info(f"wrote {output_dir}")


def save_kmeans(output_dir: Path, centroids: torch.Tensor, config: Config, encoder_fingerprint: str) -> None:
    """Save a k-means tokenizer.

    Args:
        output_dir: The model's directory.
        centroids: `(clusters, feature_dim)`.
        config: Stored in the metadata.
        encoder_fingerprint: The fingerprint of the training features.
    """
    model = KMeansTokenizer(len(centroids), centroids.shape[1], config.kmeans.width_frames)
    model.centroids = centroids
    metadata = ModelMetadata(
        kind="s2u-kmeans",
        config=config,
        units_from=hash_values(centroids.sum(dim=1).tolist()),
        encoder_fingerprint=encoder_fingerprint,
        feature_dim=centroids.shape[1],
    )
    # The metadata is deleted first and written last, so that new weights are never paired with old metadata.
    (output_dir / METADATA_FILENAME).unlink(missing_ok=True)
    save_model(output_dir, model, metadata)


def sample_frames(table: ScpTable, keys: Sequence[str], config: KMeansConfig, seed: int) -> torch.Tensor:
    """Return a uniform sample `(n, feature_dim)` of the pooled frames, reading one utterance at a time.

    Args:
        table: The features.
        keys: The utterances to sample from.
        config: The pooling width, and the limits on `n`.
        seed: Seeds the sample.
    """
    frame_offsets = np.cumsum([0, *(-(-table.read_length(key) // config.width_frames) for key in keys)])
    sample_size = min(frame_offsets[-1], config.max_frames, MAX_FRAMES_PER_CLUSTER * config.clusters)
    if sample_size < config.clusters:
        raise ModelError(
            f"there are {sample_size} frames to fit, fewer than the {config.clusters} clusters. "
            "Give more speech or fewer clusters, or raise kmeans.max_frames."
        )
    frame_indices = np.sort(np.random.default_rng(seed).choice(frame_offsets[-1], sample_size, replace=False))
    sample_offsets = np.searchsorted(frame_indices, frame_offsets)
    points = torch.empty(0)
    with Progress("sampling frames", len(keys)) as progress:
        for key, frame_offset, start, end in zip(keys, frame_offsets, sample_offsets, sample_offsets[1:], strict=False):
            if start < end:
                frames = pool_frames(torch.tensor(table.read_matrix(key)), config.width_frames)
                if start == 0:
                    points = torch.empty(sample_size, frames.shape[1])
                if frames.shape[1] != points.shape[1] or not frames.isfinite().all():
                    raise TableError(
                        f"the features of {key} hold NaN, or differ in width from the others. Dump them again."
                    )
                points[start:end] = frames[frame_indices[start:end] - frame_offset]
            progress.advance()
    return points
