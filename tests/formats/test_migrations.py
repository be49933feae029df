"""The migration of format 1's weight keys, and the format version of new files."""

import json
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from istp_cli.models import registry
from istp_cli.models.manifest import FORMAT_VERSION
from istp_cli.models.metadata import ModelMetadata, load_metadata
from istp_cli.models.migrations import KEY_RENAMES, migrate_weight_keys
from tests.formats import make

# The names from `named_parameters()` in release 0.4.0, in order, by model directory.
FORMAT_1_PARAMETERS = json.loads(Path(__file__).with_name("version1_parameters.json").read_bytes())
MODEL_LOADERS = {"s2u": registry.load_tokenizer_model, "t2u": registry.load_t2u_model, "u2s": registry.load_u2s_model}


def load_model(root, model_dir):
    metadata = load_metadata(root / model_dir, [], [f"encoder.name={root / 'encoder'}"])
    return MODEL_LOADERS[metadata.component](root / model_dir, metadata), metadata


def test_every_earlier_format_version_has_a_table():
    assert list(KEY_RENAMES) == list(range(1, FORMAT_VERSION))


def test_only_whole_segments_from_the_model_root_are_renamed():
    keys = ["plain.trunk.encoder_layers.10.mix.lora_a", "trunks.weight", "decoder.trunk.weight", "pitch.weight"]
    migrated = migrate_weight_keys(dict.fromkeys(keys), 1)
    assert list(migrated) == ["base.backbone.encoder_layers.10.out_proj.lora_a", *keys[1:]]


def test_keys_of_the_current_format_are_unchanged():
    assert migrate_weight_keys({"trunk.weight": 1}, FORMAT_VERSION) == {"trunk.weight": 1}


def test_checkpoint_keeps_its_optimizer_and_ema_state():
    state = {"step": 0, "optimiser.0.exp_avg": 1, "average.0": 2}
    migrated = migrate_weight_keys(state | {"model.trunk.mean": 3}, 1, prefix="model.")
    assert migrated == state | {"model.backbone.mean": 3}


@pytest.mark.parametrize("model_dir", FORMAT_1_PARAMETERS)
def test_parameter_order_matches_the_indices_of_stored_optimizer_and_ema_state(root, model_dir):
    model, _ = load_model(root, model_dir)
    expected_names = migrate_weight_keys(dict.fromkeys(FORMAT_1_PARAMETERS[model_dir].split()), 1)
    assert [name for name, _ in model.named_parameters()] == list(expected_names)


def test_saving_a_format_1_model_writes_the_current_format_and_the_same_metadata_keys(root):
    model, metadata = load_model(root, "variants/round0/t2u")
    registry.save_model(root / "saved", model, metadata)
    original, saved = (
        json.loads((root / name / "config.json").read_bytes()) for name in ("variants/round0/t2u", "saved")
    )
    assert (original.pop("format_version"), saved.pop("format_version")) == (1, FORMAT_VERSION)
    assert saved | {"config": None} == original | {"config": None}
    assert load_file(root / "saved/model.safetensors").keys() == load_model(root, "saved")[0].state_dict().keys()


def test_repacking_a_format_1_model_preserves_its_weight_files_and_units(root, run_cli):
    run_cli("pack", "--model", root / "packed", root / "repacked")
    for component in MODEL_LOADERS:
        original_dir, repacked_dir = (root / name / component for name in ("packed", "repacked"))
        assert (repacked_dir / "model.safetensors").read_bytes() == (original_dir / "model.safetensors").read_bytes()
        assert ModelMetadata.load(repacked_dir).units_from == ModelMetadata.load(original_dir).units_from
    assert make.compute_outputs(root / "repacked") == json.loads((root / "outputs.json").read_bytes())


def test_half_precision_pack_of_a_format_1_model_loads(root, run_cli):
    run_cli("pack", "--model", root / "packed", root / "half", "--half")
    assert make.compute_outputs(root / "half")["text"] == json.loads((root / "outputs.json").read_bytes())["text"]
