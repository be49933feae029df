"""Loading pretrained scorers, and checking that their checkpoints are complete."""

import io
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from istp_cli.errors import IstpError, ModelError
from istp_cli.utils.hub import limit_hub_timeout, make_download_error, make_missing_package_error

MAX_LISTED_KEYS = 3
# Parameters that only a training loss or SpecAugment uses. Published checkpoints may omit them.
TRAINING_ONLY_KEYS = ("masked_spec_embed", "objective.weight")


@contextmanager
def handle_load_errors(name: str, config_key: str, extra: str = "scorers") -> Iterator[None]:
    """Suppress third-party output, which would corrupt stdout, and convert exceptions to `IstpError`.

    Args:
        name: The scorer that is being loaded.
        config_key: The config key that gave `name`.
        extra: The package extra to suggest after an ImportError.
    """
    from transformers.utils import logging

    limit_hub_timeout()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    except ImportError as error:
        raise make_missing_package_error(error, extra) from None
    except IstpError:
        raise
    except Exception as error:
        raise make_download_error(f"the scorer {name}", config_key, error) from None


def make_incomplete_error(name: str, config_key: str, missing_component: str) -> ModelError:
    """Return the error for the scorer `name`, given by `config_key`, that lacks `missing_component`."""
    return ModelError(
        f"the scorer {name} is incomplete: it has no {missing_component}.\n"
        f"Download it again, or set {config_key} to a complete checkpoint."
    )


def check_missing_keys(name: str, config_key: str, missing_keys: Collection[str]) -> None:
    """Raise if inference with the scorer `name`, given by `config_key`, needs any of `missing_keys`."""
    if keys := sorted(key for key in missing_keys if not key.endswith(TRAINING_ONLY_KEYS)):
        remainder = f" and {len(keys) - MAX_LISTED_KEYS} more" if len(keys) > MAX_LISTED_KEYS else ""
        raise make_incomplete_error(
            name, config_key, f"matching weights for {', '.join(keys[:MAX_LISTED_KEYS])}{remainder}"
        )


def load_model(model_class: Any, name: str, config_key: str, **options: Any) -> Any:
    """Load a transformers model, and raise where transformers would initialize a parameter randomly.

    Args:
        model_class: The class whose `from_pretrained` is called.
        name: A hub id or a directory.
        config_key: The config key that gave `name`, for error messages.
        **options: Passed to `from_pretrained`.
    """
    model, loading_info = model_class.from_pretrained(
        name, output_loading_info=True, ignore_mismatched_sizes=True, **options
    )
    check_missing_keys(
        name, config_key, [*loading_info["missing_keys"], *(key for key, *_ in loading_info["mismatched_keys"])]
    )
    return model


def load_text_tokenizer(name: str, config_key: str, vocab_size: int) -> Any:
    """Load the tokenizer of the scorer `name`, given by `config_key`, whose model has `vocab_size` ids."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    # Without its files, transformers builds a tokenizer of special tokens alone. Embedding tables may be padded.
    if len(tokenizer) < vocab_size // 2:
        raise make_incomplete_error(name, config_key, "tokenizer files (tokenizer.json, or vocab.json and merges.txt)")
    return tokenizer
