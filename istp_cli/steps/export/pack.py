"""Packing a tokenizer's models into one portable directory, with no local path and no training data."""

import json
import logging
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from istp_cli.config import Config
from istp_cli.errors import ModelError
from istp_cli.files import write_text
from istp_cli.models.encoder.checkpoint import EncoderCheckpoint
from istp_cli.models.manifest import (
    BUNDLED_MODELS,
    FORMAT_VERSION,
    MANIFEST_FILENAME,
    PACKED_PREFIX,
    compute_sha256,
    is_bundled,
)
from istp_cli.models.metadata import (
    BPE_FILENAME,
    METADATA_FILENAME,
    MODEL_COMPONENTS,
    UNKNOWN_ENCODER,
    WEIGHTS_FILENAME,
    ModelMetadata,
    find_model,
    load_metadata,
)
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.output_check import check_outputs
from istp_cli.pipeline.output_kinds import README, README_HASH_KEY, list_pack_outputs
from istp_cli.pipeline.tokenizer_steps import TokenizerSteps
from istp_cli.report.model_card import ModelCardScores, render_model_card
from istp_cli.steps.synthesis.generate import get_synthesis_overrides
from istp_cli.steps.tokenizer.select_round import check_content_limit
from istp_cli.utils.hashing import match_encoder_fingerprints

logger = logging.getLogger(__name__)
# Replaces an `init_model` that is not bundled, since its path or hub name may identify the user.
UNNAMED_MODEL = "unnamed"
# The last key segment of statistics and log-probability tables with two axes.
# All tensors with fewer axes stay fp32 too.
FP32_TENSOR_NAMES = ("mean", "scale", "centroids", "emissions", "log_purity")
# fp16 rounds to 2**-11 of a value, so a larger error means overflow or underflow.
MAX_RELATIVE_ERROR = 2**-10


@dataclass(frozen=True)
class PackOptions:
    """The options of `istp pack`: whether to store weights as fp16, and Markdown for the end of the model card."""

    half: bool = False
    credits_markdown: str = ""


def pack_round(
    experiment: Experiment,
    tokenizer: TokenizerSteps,
    output_dir: Path,
    scores: ModelCardScores | None,
    options: PackOptions | None = None,
) -> None:
    """Pack a round or a study setting. Any of its models that is out of date is an error, even the de-tokenizer.

    Args:
        experiment: Supplies the current decoding and synthesis settings.
        tokenizer: The round or setting.
        output_dir: Replaced atomically.
        scores: For the model card.
        options: By default, fp32 weights and no credits.
    """
    steps = [tokenizer.s2u_step]
    overrides = tokenizer.encoder_overrides
    if tokenizer.round_index is not None:
        steps.append(experiment.graph.get_t2u_step(tokenizer.round_index))
    if (tokenizer.directory / "u2s" / METADATA_FILENAME).exists():
        steps.append(tokenizer.u2s_step)
        overrides = get_synthesis_overrides(experiment, tokenizer)
    for step in steps:
        step.require_up_to_date()
    if tokenizer.round_index is not None:
        check_content_limit(experiment, tokenizer.round_index)
    decode_overrides = [f"decode.{key}={value}" for key, value in experiment.config.decode]
    pack_model(tokenizer.directory, output_dir, [*overrides, *decode_overrides], scores, options)


def pack_model(
    model: Path,
    output_dir: Path,
    overrides: list[str],
    scores: ModelCardScores | None = None,
    options: PackOptions | None = None,
) -> None:
    """Pack a tokenizer and the components beside it. Each keeps its weight keys, and so its `format_version`.

    Args:
        model: A model name or directory.
        output_dir: Replaced atomically.
        overrides: `KEY=VALUE` run-time settings to store in the packed configs.
        scores: For the model card.
        options: By default, fp32 weights and no credits.
    """
    options = options or PackOptions()
    s2u_dir = find_model(model, "s2u")
    output_dir = output_dir.resolve()
    source_dirs = _find_component_dirs(s2u_dir)
    components = {name: load_metadata(find_model(path, name), [], overrides) for name, path in source_dirs.items()}
    for name, metadata in components.items():
        metadata.check_tokenizer_match(source_dirs[name], components["s2u"].units_from, s2u_dir)
    output_dir.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output_dir.parent, prefix=f".{output_dir.name}.") as temporary_dir:
        staging_dir = Path(temporary_dir) / "new"
        section_updates = {
            "encoder": _pack_encoder(components["s2u"], staging_dir),
            "synthesis": _pack_vocoder(components.get("u2s"), staging_dir),
        }
        for name, source_dir in source_dirs.items():
            if not (source_dir / WEIGHTS_FILENAME).exists():
                raise ModelError(f"{source_dir / WEIGHTS_FILENAME} is missing. Copy the model again, or retrain it.")
            components[name] = _make_portable(components[name], section_updates)
            components[name].save(staging_dir / name)
            _copy_existing_files(source_dir, (WEIGHTS_FILENAME, BPE_FILENAME), staging_dir / name)
            if options.half:
                _convert_to_half(staging_dir / name / WEIGHTS_FILENAME)
        model_card = render_model_card(components, scores, options.half, options.credits_markdown)
        _write_readme_and_manifest(staging_dir, components, model_card)
        # Checked again, since packing takes time and the existing directory is deleted next.
        check_outputs(list_pack_outputs(output_dir), [s2u_dir / WEIGHTS_FILENAME])
        if output_dir.exists():
            output_dir.rename(Path(temporary_dir) / "old")
        staging_dir.rename(output_dir)
    logger.info(f"wrote {output_dir}: {', '.join(components)}")


def _find_component_dirs(s2u_dir: Path) -> dict[str, Path]:
    sibling_dirs = {name: s2u_dir.resolve().parent / name for name in MODEL_COMPONENTS if s2u_dir.name == "s2u"}
    return {name: path for name, path in sibling_dirs.items() if (path / METADATA_FILENAME).exists()} | {"s2u": s2u_dir}


def _make_portable(metadata: ModelMetadata, section_updates: dict[str, dict[str, str]]) -> ModelMetadata:
    """Return `metadata` with `section_updates` applied to its config, and with `init_model` anonymized."""
    config = metadata.config
    updates = {name: getattr(config, name).model_copy(update=values) for name, values in section_updates.items()}
    updates["init_model"] = _anonymize_init_model(config.init_model)
    return metadata.model_copy(update={"config": config.model_copy(update=updates)})


def _anonymize_init_model(name: str | None) -> str | None:
    if name is None or name in BUNDLED_MODELS:
        return name
    return Path(name).name if is_bundled(Path(name)) else UNNAMED_MODEL


def _convert_to_half(path: Path) -> None:
    """Rewrite the safetensors file `path` with its weight matrices in fp16. Loading casts them back to fp32."""
    tensors = load_file(path)
    for name, tensor in tensors.items():
        if tensor.dtype == np.float32 and tensor.ndim > 1 and name.rpartition(".")[2] not in FP32_TENSOR_NAMES:
            with np.errstate(over="ignore", invalid="ignore"):
                half = tensor.astype(np.float16)
                if np.linalg.norm(half - tensor) <= MAX_RELATIVE_ERROR * np.linalg.norm(tensor):
                    tensors[name] = half
    path.write_bytes(save(tensors))


def _pack_encoder(metadata: ModelMetadata, output_dir: Path) -> dict[str, str]:
    """Copy a local encoder into `output_dir`, or pin a hub encoder to its commit. Return the `encoder` settings."""
    config = metadata.config.encoder
    if metadata.encoder_fingerprint == UNKNOWN_ENCODER:
        return {"name": UNKNOWN_ENCODER}
    checkpoint = EncoderCheckpoint.from_config(config)
    if not match_encoder_fingerprints(checkpoint.fingerprint, metadata.encoder_fingerprint):
        raise ModelError(
            f"the encoder {config.name} has the fingerprint {checkpoint.fingerprint}, but the tokenizer was trained on "
            f"{metadata.encoder_fingerprint}. Name the right one with encoder.name=DIR."
        )
    if not Path(config.name).is_dir():
        return {"name": config.name, "revision": checkpoint.weights_path.parent.name}
    weight_names = {path.name for path in (checkpoint.weights_path, *checkpoint.weight_files)}
    _copy_existing_files(Path(config.name), ("preprocessor_config.json", *weight_names), output_dir / "encoder")
    # transformers stores the local path of the model under `_name_or_path`.
    encoder_config = {key: value for key, value in checkpoint.config.items() if key != "_name_or_path"}
    write_text(output_dir / "encoder" / "config.json", json.dumps(encoder_config, indent=1))
    return {"name": f"{PACKED_PREFIX}encoder", "revision": "main"}


def _pack_vocoder(metadata: ModelMetadata | None, output_dir: Path) -> dict[str, str]:
    """Copy a local vocoder into `output_dir`. Return the `synthesis` settings."""
    name = (metadata.config if metadata else Config()).synthesis.vocoder
    if Path(name).is_dir():
        (output_dir / "vocoder").mkdir(parents=True)
        for filename in ("config.yaml", "pytorch_model.bin"):
            shutil.copyfile(Path(name) / filename, output_dir / "vocoder" / filename)
        name = f"{PACKED_PREFIX}vocoder"
    elif Path(name).is_absolute():
        raise ModelError(f"the vocoder {name} does not exist. Name its directory with synthesis.vocoder=DIR.")
    return {"vocoder": name}


def _copy_existing_files(source_dir: Path, filenames: tuple[str, ...], target_dir: Path) -> None:
    target_dir.mkdir(parents=True, exist_ok=True)
    for filename in filenames:
        if (source_dir / filename).exists():
            shutil.copyfile(source_dir / filename, target_dir / filename)


def _write_readme_and_manifest(model_dir: Path, components: dict[str, ModelMetadata], model_card: str) -> None:
    s2u = components["s2u"]
    filenames = sorted(path.relative_to(model_dir).as_posix() for path in model_dir.rglob("*") if path.is_file())
    write_text(model_dir / README, model_card)
    manifest = {
        "format_version": FORMAT_VERSION,
        "encoder": s2u.config.encoder.model_dump(include={"name", "revision", "layer", "trainable_layers"}),
        "num_units": s2u.num_units,
        "unit_seconds": s2u.unit_seconds,
        "phones": components["t2u"].phones if "t2u" in components else (),
        # Not under "files", since a model with an edited README must still load.
        README_HASH_KEY: compute_sha256(model_dir / README),
        "files": {name: compute_sha256(model_dir / name) for name in filenames},
    }
    write_text(model_dir / MANIFEST_FILENAME, json.dumps(manifest, indent=1, ensure_ascii=False))
