"""Short content hashes for fingerprints."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

_SAMPLED_BLOCK_COUNT = 64
_SAMPLED_BLOCK_BYTES = 16384


def hash_values(*values: object) -> str:
    """Return a 12-digit hexadecimal hash of JSON-serializable `values`."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]


def hash_file_sampled(path: Path) -> str:
    """Return a hash of the size of the file at `path` and of 1 MiB of evenly spaced blocks, in constant time."""
    size = path.stat().st_size
    hasher = hashlib.sha256(str(size).encode())
    with path.open("rb") as stream:
        for offset in range(0, size, max(_SAMPLED_BLOCK_BYTES, size // _SAMPLED_BLOCK_COUNT)):
            stream.seek(offset)
            hasher.update(stream.read(_SAMPLED_BLOCK_BYTES))
    return hasher.hexdigest()[:12]


def get_cached_digest(paths: Sequence[Path], compute_digest: Callable[[], str]) -> str:
    """Return the SHA-256 of some files, from a disk cache while none of them has changed.

    Args:
        paths: The files.
        compute_digest: Computes their hexadecimal digest on a cache miss.
    """
    # Unlike the modification time, the change time cannot be set back.
    versions = [(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(Path.stat, paths)]
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    cache_path = Path(cache_home, "istp", "digests", hash_values([str(path.resolve()) for path in paths], versions))
    with suppress(OSError):
        # A shorter entry is still being written.
        if len(cached_digest := cache_path.read_text("ascii", "ignore")) == 64:
            return cached_digest
    digest = compute_digest()
    with suppress(OSError):
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        cache_path.write_text(digest, "ascii")
    return digest


def join_encoder_fingerprint(sampled_fingerprint: str, full_digest: str) -> str:
    """Return the stored form of an encoder's fingerprint: `sampled_fingerprint`+`full_digest`."""
    return f"{sampled_fingerprint}+{full_digest}"


def match_encoder_fingerprints(first: str, second: str) -> bool:
    """Return whether the encoders with fingerprints `first` and `second` give interchangeable features.

    Release 0.4.0 stored only the sampled hash, which is compared if either fingerprint has no full digest.
    """
    first_sampled, _, first_full = first.partition("+")
    second_sampled, _, second_full = second.partition("+")
    return first_full == second_full if first_full and second_full else first_sampled == second_sampled
