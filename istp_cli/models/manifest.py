"""A packed model's manifest, and resolving a model name to a bundled model or to one on the Hugging Face hub."""

import hashlib
import json
import re
from pathlib import Path, PurePosixPath
from typing import Any

from istp_cli.errors import ModelError
from istp_cli.utils.hub import fetch_model_file

FORMAT_VERSION = 2
"""The format of new models, manifests and training checkpoints. `migrations` reads the earlier ones."""
MANIFEST_FILENAME = "istp.json"
# In a packed config, this prefix marks the name of a directory inside the packed model.
PACKED_PREFIX = "packed:"
BUNDLE_DIRECTORY = Path(__file__).resolve().parents[1] / "bundled"
DEFAULT_MODEL = "mini-en-zh"
BUNDLED_MODELS = (DEFAULT_MODEL, "mini-en-zh-fast")


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the file at `path`."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def read_versioned_json(path: Path) -> dict[str, Any]:
    """Read the metadata or manifest at `path`. Raise `ModelError` if it is corrupt or newer than `FORMAT_VERSION`."""
    try:
        content = json.loads(path.read_bytes())
        is_newer = content["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        raise make_corrupt_file_error(path) from None
    if is_newer:
        raise ModelError(
            f"{path.parent} has format version {content['format_version']}, but this istp reads versions up to "
            f"{FORMAT_VERSION}. Upgrade istp."
        )
    return content


def make_corrupt_file_error(path: Path) -> ModelError:
    """Return the error for a model file at `path` that cannot be parsed or fails its checksum."""
    return ModelError(f"{path} is corrupt, or does not belong to an istp model. Copy the model again.")


def read_manifest_files(manifest_path: Path) -> dict[str, str]:
    """Return the SHA-256 of each file that `manifest_path` lists, by its path relative to the model."""
    files = read_versioned_json(manifest_path).get("files")
    if not isinstance(files, dict) or any(name[:1] == "/" or ".." in PurePosixPath(name).parts for name in files):
        raise make_corrupt_file_error(manifest_path)
    return files


def verify_packed_model(model_dir: Path, subdirectories: tuple[str, ...]) -> None:
    """Raise `ModelError` if a file of the manifest is missing or modified.

    Args:
        model_dir: The model's root. Without a manifest, nothing is checked.
        subdirectories: Only the files in these are hashed.
    """
    manifest_path = model_dir / MANIFEST_FILENAME
    if not manifest_path.exists():
        return
    for name, expected_digest in read_manifest_files(manifest_path).items():
        path = model_dir / name
        if not path.is_file():
            raise ModelError(f"{path} is missing from the packed model. Copy the model again.")
        if name.partition("/")[0] in subdirectories and compute_sha256(path) != expected_digest:
            raise make_corrupt_file_error(path)


def get_bundled_model(name: str = DEFAULT_MODEL) -> Path:
    """Return the directory of the bundled model `name`."""
    directory = BUNDLE_DIRECTORY / name
    if not (directory / MANIFEST_FILENAME).is_file():
        raise ModelError(
            f"the bundled model {name} is missing from {BUNDLE_DIRECTORY}. Reinstall istp, or give --model DIR."
        )
    return directory


def is_bundled(directory: Path) -> bool:
    """Return whether `directory` is the root of a bundled model."""
    return directory.parent == BUNDLE_DIRECTORY


def resolve_bundled_name(model: Path) -> Path:
    """Map a `model` such as `mini-en-zh` or `mini-en-zh/s2u` into the bundle, unless that directory exists."""
    name, *subdirectories = model.parts or ("",)
    if name not in BUNDLED_MODELS or Path(name).is_dir():
        return model
    return get_bundled_model(name).joinpath(*subdirectories)


def check_bundled_component(model: Path, component: str, description: str) -> None:
    """Raise `ModelError` if `model` is a bundled model that lacks the subdirectory `component`.

    Args:
        model: A model name or directory.
        component: A subdirectory, such as `u2s`.
        description: The component's name in the error message.
    """
    directory = resolve_bundled_name(model)
    if is_bundled(directory) and not (directory / component).is_dir():
        raise ModelError(
            f"the bundled model {directory.name} has no {description}. "
            "Train a model that has one with a recipe (istp init DIR), and name it with --model DIR or --round K."
        )


def download_if_remote(model: Path) -> Path:
    """Return the directory of `model`: a local directory, a bundled name, or `owner/name` on the hub."""
    model = resolve_bundled_name(model)
    repo_id = model.as_posix()
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", repo_id, re.ASCII) or model.parent.exists():
        return model
    if not (manifest_path := fetch_model_file(repo_id, MANIFEST_FILENAME, "the model's name")):
        raise ModelError(
            f"{repo_id} is not a local directory, and on the hub it lacks {MANIFEST_FILENAME}. "
            "Upload the output of istp pack."
        )
    # The snapshot directory is named after its commit, so every file comes from the manifest's revision.
    for filename in read_manifest_files(manifest_path):
        fetch_model_file(repo_id, filename, "the model's name", manifest_path.parent.name)
    return manifest_path.parent
