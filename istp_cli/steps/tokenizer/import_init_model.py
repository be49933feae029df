"""Adaptation: a new S2U learns the pseudo-labels of an existing model's T2U, and so keeps its unit ids."""

import logging
import shutil
from pathlib import Path
from typing import Any

from torch import nn

from istp_cli.errors import ConfigError
from istp_cli.files import write_atomically
from istp_cli.models.metadata import WEIGHTS_FILENAME, ModelMetadata
from istp_cli.models.nn.distributed import is_main_process
from istp_cli.models.nn.warm_start import copy_matching_weights
from istp_cli.models.registry import load_tokenizer_model
from istp_cli.models.s2u.ctc import CtcTokenizer
from istp_cli.pipeline.experiment import Experiment
from istp_cli.utils.hashing import match_encoder_fingerprints

logger = logging.getLogger(__name__)


def import_init_model(experiment: Experiment, round_index: int, component: str) -> dict[str, Any]:
    """Copy the `component`, s2u or t2u, of `init_model` into round `round_index`, and return the step's stats."""
    source_dir = experiment.find_init_model(component)
    output_dir = experiment.get_round_dir(round_index) / component
    metadata = ModelMetadata.load(source_dir)
    for key, expected, actual in (
        ("fsq.levels", list(metadata.config.fsq.levels), list(experiment.config.fsq.levels)),
        ("text.sandhi", metadata.config.text.sandhi, experiment.config.text.sandhi),
    ):
        if expected != actual:
            raise ConfigError(
                f"{source_dir} has {key}={expected}, but the experiment has {actual}. Set {key} to {expected}."
            )
    if is_main_process():
        with write_atomically(output_dir / WEIGHTS_FILENAME) as temporary_path:
            shutil.copyfile(source_dir / WEIGHTS_FILENAME, temporary_path)
        metadata.save(output_dir)
    return {"utterances": 0, "left_out": 0, "left_out_by": [], "steps": 0, "valid_loss": None}


def adapt_metadata(metadata: ModelMetadata, initial: ModelMetadata) -> ModelMetadata:
    """Return `metadata` with the unit ids of the `initial` tokenizer, including those absent from the new data."""
    live_units = tuple(sorted({*metadata.live_units, *initial.live_units}))
    return metadata.model_copy(update={"units_from": initial.units_from, "live_units": live_units})


def load_initial_weights(model: nn.Module, metadata: ModelMetadata, initial_dir: Path) -> None:
    """Copy the weights in `initial_dir` into `model`, if that tokenizer has the same encoder and network."""
    initial_metadata = ModelMetadata.load(initial_dir)
    if match_encoder_fingerprints(metadata.encoder_fingerprint, initial_metadata.encoder_fingerprint):
        initial = load_tokenizer_model(initial_dir, initial_metadata).get_base_model()
        assert isinstance(model, CtcTokenizer)
        if isinstance(initial, CtcTokenizer) and _get_shapes(initial.backbone) == _get_shapes(model.backbone):
            copy_matching_weights(model, initial)
            model.backbone.load_state_dict(initial.backbone.state_dict())
            model.backbone.has_fixed_statistics = True
            logger.info(f"initializing from the weights of {initial_dir}")
            return
    logger.info(f"initializing new weights, since {initial_dir} has another encoder or network")


def _get_shapes(module: nn.Module) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in module.state_dict().items()}
