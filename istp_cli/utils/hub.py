"""Locating the files of pretrained models, in a local directory or on the Hugging Face hub."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from istp_cli.errors import ModelError

# poll() takes at most 2**31 ms. A longer timeout makes a connection fail whenever it has to wait.
MAX_TIMEOUT_SECONDS = 2_000_000


def limit_hub_timeout() -> None:
    """Lower HF_HUB_ETAG_TIMEOUT to `MAX_TIMEOUT_SECONDS`, where the environment sets it higher."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)


def _find_pinned_file(model: str, filename: str, revision: str) -> Path | None:
    """Look up a commit's file in the hub's cache. Importing `try_to_load_from_cache` also imports an HTTP client."""
    from huggingface_hub import constants

    path = Path(constants.HF_HUB_CACHE, f"models--{model.replace('/', '--')}", "snapshots", revision, filename)
    return path if path.is_file() else None


def fetch_model_file(model: str, filename: str, config_key: str, revision: str = "main") -> Path | None:
    """Return the local path of a model's file, downloading it if needed, or None if the model has no such file.

    Args:
        model: A local directory, or a repository id on the hub.
        filename: The file's path within the model.
        config_key: The config key that names the model, for the error message.
        revision: The revision on the hub.

    Raises:
        ModelError: The download failed.
    """
    model_dir = Path(model)
    if model_dir.is_absolute() or model_dir.is_dir():
        return model_dir / filename if (model_dir / filename).is_file() else None
    if pinned_path := _find_pinned_file(model, filename, revision):
        return pinned_path

    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    try:
        # The cache comes first: it needs no network, and pins the revision while an experiment runs.
        if cached_path := try_to_load_from_cache(model, filename, revision=revision):
            return Path(cached_path) if isinstance(cached_path, str) else None
        limit_hub_timeout()
        return Path(hf_hub_download(model, filename, revision=revision))
    except Exception as error:
        if isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError):
            return None
        raise make_download_error(f"{filename} of {model}", config_key, error) from None


def find_first_model_file(model: str, filenames: Sequence[str], config_key: str, revision: str = "main") -> Path | None:
    """Return the first of several files that a model has, or None. A cached file takes precedence.

    Args:
        model: A local directory, or a repository id on the hub.
        filenames: The candidates, in order of preference.
        config_key: The config key that names the model, for the error message.
        revision: The revision on the hub.
    """
    if not Path(model).is_dir():
        if pinned_path := _find_pinned_file(model, filenames[0], revision):
            return pinned_path

        from huggingface_hub import try_to_load_from_cache

        # `fetch_model_file` reports an invalid repository id.
        with suppress(ValueError):
            for filename in filenames:
                if isinstance(cached_path := try_to_load_from_cache(model, filename, revision=revision), str):
                    return Path(cached_path)
    return next(filter(None, (fetch_model_file(model, filename, config_key, revision) for filename in filenames)), None)


def make_download_error(resource: str, config_key: str, error: Exception) -> ModelError:
    """Return the error to raise for a failed download.

    Args:
        resource: A description of the requested file or model.
        config_key: The config key that names the model.
        error: The cause.
    """
    cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
    return ModelError(
        f"cannot fetch {resource} ({cause}).\n"
        f"Check the model name and the network, or set {config_key} to a local directory that contains the model."
    )


def make_missing_package_error(error: ImportError, extra: str) -> ModelError:
    """Return the error to raise for a missing optional dependency.

    Args:
        error: The failed import.
        extra: The name of the extra that provides the package.
    """
    return ModelError(
        f"a package is missing ({error}).\nInstall it from a recipe directory with: utils/setup.sh {extra}"
    )
