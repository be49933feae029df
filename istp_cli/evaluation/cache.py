"""A content-addressed disk cache for arrays that are expensive to compute."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from istp_cli.files import write_atomically
from istp_cli.pipeline.step import acquire_file_lock
from istp_cli.utils.hashing import hash_values

# Increment this whenever the output of the probes, the aligner or the F0 tracker changes.
CACHE_VERSION = 1
LOCK_DIRECTORY = ".locks"
# Prepended to each array's name, so that no utterance key equals the name that safetensors reserves.
_NAME_PREFIX = "/"


@dataclass(frozen=True)
class ArrayCache:
    """A directory of safetensors files, each named by a hash of the inputs that produced it."""

    directory: Path

    def load_or_compute(
        self, namespace: str, cache_key: object, compute_fn: Callable[[], dict[str, np.ndarray]]
    ) -> dict[str, np.ndarray]:
        """Return the cached arrays, computing and storing them on a cache miss. Concurrent processes compute them once.

        Args:
            namespace: The prefix of the file name.
            cache_key: JSON-serializable values that determine the result.
            compute_fn: Computes the arrays, by name.
        """
        path = self.directory / f"{namespace}-{hash_values(CACHE_VERSION, cache_key)}.safetensors"
        if not path.exists():
            with acquire_file_lock(self.directory / LOCK_DIRECTORY / path.stem):
                if not path.exists():
                    arrays = {_NAME_PREFIX + name: np.ascontiguousarray(array) for name, array in compute_fn().items()}
                    with write_atomically(path) as temporary_path:
                        temporary_path.write_bytes(save(arrays))
        return {name.removeprefix(_NAME_PREFIX): array for name, array in load_file(path).items()}


def hash_arrays(arrays: Iterable[np.ndarray]) -> str:
    """Return the SHA-256 hex digest of the shapes and bytes of `arrays`."""
    hasher = hashlib.sha256()
    for array in arrays:
        hasher.update(str(array.shape).encode() + array.tobytes())
    return hasher.hexdigest()
