"""k-means on the experiment's features. The quality metric is the inertia per held-out frame.

faiss uses its defaults, without subsampling. scikit-learn uses ESPnet's settings, and is too slow for the larger K.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harness import Benchmark, Implementation, Workload
from istp_cli.config import KMeansConfig
from istp_cli.kaldi.scp import ScpTable
from istp_cli.pipeline.experiment import Experiment

NUM_TRAIN_FRAMES = 100_000
NUM_HELD_OUT_FRAMES = 20_000
FAISS_ITERATIONS_BY_CLUSTER_COUNT = {500: (25, 10), 4096: (10, 5)}
MAX_SCIKIT_LEARN_CLUSTERS = 500


def setup_istp(features_path: Path, num_clusters: int) -> Workload:
    """Return a workload that fits `num_clusters` centroids to the .npy file `features_path` with istp."""
    import torch

    from istp_cli.models.nn.cuda import enable_determinism
    from istp_cli.models.nn.device import get_default_device
    from istp_cli.models.s2u.clustering import fit_centroids

    features = torch.from_numpy(np.load(features_path))
    device = get_default_device()

    @enable_determinism(device)
    def fit_kmeans() -> np.ndarray:
        return fit_centroids(features.to(device), num_clusters, KMeansConfig().iterations, 0).cpu().numpy()

    return fit_kmeans


def setup_faiss(features_path: Path, num_clusters: int, num_iterations: int) -> Workload:
    """Return the same workload with `num_iterations` of faiss."""
    import faiss

    features = np.load(features_path)

    def fit_kmeans() -> np.ndarray:
        model = faiss.Kmeans(
            features.shape[1], num_clusters, niter=num_iterations, max_points_per_centroid=len(features)
        )
        model.cp.min_points_per_centroid = 1
        model.train(features)
        return model.centroids

    return fit_kmeans


def setup_scikit_learn(features_path: Path, num_clusters: int) -> Workload:
    """Return the same workload with scikit-learn's MiniBatchKMeans."""
    from sklearn.cluster import MiniBatchKMeans

    espnet_settings = {"max_iter": 100, "batch_size": 10000, "tol": 0, "max_no_improvement": 100, "n_init": 20}
    model = MiniBatchKMeans(num_clusters, reassignment_ratio=0, compute_labels=False, **espnet_settings)
    features = np.load(features_path)
    return lambda: model.fit(features).cluster_centers_


def build_benchmarks(experiment: Experiment, temp_dir: Path) -> Iterator[Benchmark]:
    """Yield one comparison per cluster count."""
    # Imported here, so that torch does not count towards the peers' memory.
    import torch

    from istp_cli.models.s2u.kmeans import find_nearest_centroids
    from istp_cli.steps.tokenizer.train_kmeans import sample_frames

    def sample_dataset_frames(dataset_name: str, max_frames: int) -> torch.Tensor:
        table = ScpTable(*experiment.graph.get_features_step(dataset_name).outputs)
        return sample_frames(table, sorted(table), KMeansConfig(max_frames=max_frames), 0)

    features_path = temp_dir / "features.npy"
    np.save(features_path, sample_dataset_frames(experiment.train_set, NUM_TRAIN_FRAMES))
    num_frames = len(np.load(features_path, mmap_mode="r"))
    held_out_frames = sample_dataset_frames(experiment.test_sets[0], NUM_HELD_OUT_FRAMES)

    def compute_inertia(output: np.ndarray, _outputs: object) -> dict[str, float]:
        centroids = torch.from_numpy(output)
        residuals = held_out_frames - centroids[find_nearest_centroids(held_out_frames, centroids)]
        return {"inertia": residuals.square().sum(dim=1).mean().item()}

    for num_clusters, faiss_iterations in FAISS_ITERATIONS_BY_CLUSTER_COUNT.items():
        inputs = {"features_path": features_path, "num_clusters": num_clusters}
        implementations = [Implementation("istp", setup_istp, inputs)]
        for num_iterations in faiss_iterations:
            name = f"faiss, {num_iterations} iterations"
            options = inputs | {"num_iterations": num_iterations}
            implementations.append(Implementation(name, setup_faiss, options, required_module="faiss"))
        if num_clusters <= MAX_SCIKIT_LEARN_CLUSTERS:
            implementations.append(
                Implementation("scikit-learn", setup_scikit_learn, inputs, required_module="sklearn")
            )
        title = f"k-means, K = {num_clusters:,}, on {num_frames:,} frames"
        yield Benchmark(title, implementations, compute_inertia, "inertia {inertia:.2f}", repeats=1)
