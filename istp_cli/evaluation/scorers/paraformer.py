"""FunASR's Paraformer, loaded from a verified local directory.

Given a model id, FunASR contacts ModelScope on every load. It skips missing files and missing weights without an error.
"""

import io
import json
import re
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path
from threading import Lock

import numpy as np
import torch

from istp_cli.errors import ModelError
from istp_cli.evaluation.scorers.loading import check_missing_keys, make_incomplete_error
from istp_cli.models.nn.device import get_default_device

FUNASR_FILES = ("configuration.json", "config.yaml", "model.pt")


def is_paraformer(name: str) -> bool:
    """Return whether `name` is a FunASR model: a directory by its files, and a model id by its last component."""
    directory = Path(name)
    if not directory.is_dir():
        return "paraformer" in directory.name.lower()
    # ModelScope adds a configuration.json to transformers checkpoints too.
    return not (directory / "config.json").exists() and any((directory / file).exists() for file in FUNASR_FILES)


def get_required_files(directory: Path) -> dict[str, str]:
    """Return the file names that the model in `directory` needs, by FunASR's parameter name."""
    index_path = directory / "configuration.json"
    paths = json.loads(index_path.read_bytes()).get("file_path_metas", {}) if index_path.is_file() else {}
    default_token_list = "tokens.txt" if (directory / "tokens.txt").is_file() else "tokens.json"
    return {
        "config": paths.get("config", "config.yaml"),
        "init_param": paths.get("init_param", "model.pt"),
        "token_list": paths.get("tokenizer_conf", {}).get("token_list", default_token_list),
        "cmvn_file": paths.get("frontend_conf", {}).get("cmvn_file", "am.mvn"),
    }


def list_missing_files(directory: Path) -> list[str]:
    """Return the required files that `directory` lacks."""
    return [file for file in get_required_files(directory).values() if not (directory / file).is_file()]


def resolve_directory(name: str, config_key: str) -> Path:
    """Return the directory of the model `name`, given by `config_key`. Download only if necessary."""
    if Path(name).is_dir():
        return Path(name)
    if Path(name).is_absolute():
        raise ModelError(
            f"there is no directory {name}. Set {config_key} to a Paraformer directory, or to paraformer-zh."
        )

    from funasr.download.name_maps_from_hub import name_maps_ms
    from huggingface_hub import constants
    from modelscope.hub.snapshot_download import snapshot_download

    model_id = name_maps_ms.get(name, name)
    # The exception for an empty cache differs between ModelScope's releases.
    with suppress(Exception):
        directory = Path(snapshot_download(model_id, revision="master", local_files_only=True))
        if constants.HF_HUB_OFFLINE or not list_missing_files(directory):
            return directory
    if constants.HF_HUB_OFFLINE:
        raise ModelError(
            f"the scorer {name} is not in the ModelScope cache, and HF_HUB_OFFLINE is set.\n"
            f"Run run.sh --download_only true with network access, or set {config_key} to the model's directory."
        )
    return Path(snapshot_download(model_id, revision="master"))


def load_paraformer(name: str, config_key: str) -> Callable[[Sequence[np.ndarray], str], list[str]]:
    """Return a recognizer for the model id or directory `name`, which `config_key` gave."""
    from funasr import AutoModel

    directory = resolve_directory(name, config_key).absolute()
    if missing_files := list_missing_files(directory):
        raise make_incomplete_error(str(directory), config_key, ", ".join(missing_files))
    with redirect_stdout(io.StringIO()) as stdout:
        model = AutoModel(
            model=str(directory),
            init_param=str(directory / get_required_files(directory)["init_param"]),
            device=str(get_default_device()),
            # FunASR sets torch's thread count to this.
            ncpu=torch.get_num_threads(),
            ignore_init_mismatch=False,
            disable_update=True,
            disable_pbar=True,
        )
    # FunASR reports missing weights only by printing them.
    check_missing_keys(str(directory), config_key, re.findall(r"miss key in ckpt: ([^\s,]+)", stdout.getvalue()))
    lock = Lock()

    def transcribe_batch(waveforms: Sequence[np.ndarray], _language: str) -> list[str]:
        # generate() stores each call's settings on the model.
        with lock:
            return ["".join(result["text"] for result in model.generate(input=samples)) for samples in waveforms]

    return transcribe_batch
