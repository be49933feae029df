"""Writing an experiment's resolved config: fixed base settings, overridden by the user's settings."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from istp_cli.config import Config
from istp_cli.config.loader import (
    DEFAULTS,
    RELEASE_0_4_SECTIONS,
    ConfigEntry,
    apply_settings,
    flatten_mapping,
    read_settings,
    read_stored_settings,
    save_config,
)
from istp_cli.errors import ConfigError
from istp_cli.files import write_text
from istp_cli.models.metadata import ModelMetadata, find_model
from istp_cli.utils.recipes import get_recipe_source_root, is_preset_config

# Stores the base value of each key that the user overrode, so that removing an override restores that value.
BASE_VALUES_FILENAME = "config_base.json"
# A model's metadata holds only the defaults of these keys, or values that are specific to its training run.
NOT_INHERITED_PREFIXES = ("init_model", "rounds", "data.", "audio.", "generation.", "study.")


def configure_experiment(
    directory: Path, files: Sequence[Path], overrides: Sequence[str], data: Mapping[str, object]
) -> None:
    """Write `directory`/config.yaml.

    Args:
        directory: The experiment's directory.
        files: YAML files. If there is none, the stored config is edited. If the first is the stored config, the other
            arguments replace the user's settings of the previous call. Otherwise the base is the defaults, plus the
            first file if it is a preset.
        overrides: `key=value` settings, which take precedence over `files` and `data`.
        data: The values of the `data` section that were given as options, by key.
    """
    path = directory / "config.yaml"
    is_edit = not files and path.exists()
    is_rerun = bool(files) and files[0].resolve() == path.resolve()
    preset = files[0] if files and is_preset_config(files[0]) else None
    base_entries = read_stored_settings(path) if is_edit or is_rerun else read_settings([preset] if preset else [])
    if not (is_edit or is_rerun):
        base_entries = _read_release_settings(path) + base_entries
    stored_init_model = _get_values(base_entries)["init_model"] if is_edit or is_rerun else None
    if is_rerun:
        base_entries += _read_base_values(directory, data)

    user_entries = read_settings(files[1:] if is_rerun or preset else files)
    dump_dir = _get_values(base_entries + user_entries)["data.dump_dir"]
    # The recipe's dump directory is only a default, which a config file may replace.
    if files and dump_dir != DEFAULTS["data.dump_dir"]:
        data = {key: value for key, value in data.items() if key != "dump_dir"}
    data_values = {"dump_dir": dump_dir} | {key: value for key, value in data.items() if value}
    data_overrides = [
        f"data.{key}={json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value}"
        for key, value in data_values.items()
    ]
    user_entries += read_settings([], [*data_overrides, *overrides])

    init_model = _get_values(base_entries + user_entries)["init_model"]
    if init_model and init_model != stored_init_model:
        base_entries += _read_adaptation_settings(str(init_model), directory, preset, user_entries)
    save_config(apply_settings(base_entries + user_entries), path)
    if not is_edit:
        base_values = _get_values(base_entries)
        write_text(
            directory / BASE_VALUES_FILENAME,
            json.dumps({key: base_values[key] for _, key, _ in user_entries}, indent=1),
        )


def _read_release_settings(path: Path) -> list[ConfigEntry]:
    """Return the stored values of the keys whose default changed, so that a new default retrains no experiment."""
    keys = dict(flatten_mapping(RELEASE_0_4_SECTIONS))
    # A config.yaml that cannot be read is about to be replaced.
    with suppress(ConfigError):
        return [setting for setting in read_stored_settings(path) if setting[1] in keys]
    return []


def _get_values(settings: Sequence[ConfigEntry]) -> dict[str, object]:
    return DEFAULTS | {key: value for _, key, value in settings}


def _read_base_values(directory: Path, data: Mapping[str, object]) -> list[ConfigEntry]:
    path = directory / BASE_VALUES_FILENAME
    # Release 0.4.0 wrote no such file. Its data paths came from options, which the caller gives again.
    values = {f"data.{key}": DEFAULTS[f"data.{key}"] for key in data}
    if path.exists():
        try:
            values = dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            raise ConfigError(f"{path} is not a JSON object. Delete it; config.yaml keeps every setting.") from None
    return [(str(path), key, value) for key, value in values.items() if key in DEFAULTS]


def _read_adaptation_settings(
    name: str, directory: Path, preset: Path | None, user_entries: Sequence[ConfigEntry]
) -> list[ConfigEntry]:
    """Return the config of the initial model `name`, followed by conf/adapt.yaml."""
    model_directory = find_model(Path(name), "s2u")
    if model_directory.resolve().is_relative_to(directory.resolve()):
        raise ConfigError(
            f"init_model={name} is inside {directory}, whose rounds adaptation would replace. "
            "Name a new experiment with --tag or --exp-dir."
        )
    config = ModelMetadata.load(model_directory).config
    values = {
        key: value for key, value in flatten_mapping(config.model_dump()) if not key.startswith(NOT_INHERITED_PREFIXES)
    }
    values["rounds"] = 1
    if any(key == "encoder.name" and value != config.encoder.name for _, key, value in user_entries):
        # A revision identifies a commit of one repository.
        values["encoder.revision"] = Config().encoder.revision
    conf_directory = preset.parent if preset else get_recipe_source_root() / "conf"
    inherited = [(str(model_directory), key, value) for key, value in values.items()]
    return inherited + read_settings([conf_directory / "adapt.yaml"])


def get_stored_setting(directory: Path, key: str) -> str:
    """Return the stored value of `key` in the experiment `directory` for a shell script: empty if it is unset."""
    values = dict(
        flatten_mapping(apply_settings(read_stored_settings(directory / "config.yaml")).model_dump(mode="json"))
    )
    if key not in values:
        raise ConfigError(f"there is no setting {key}. See {directory / 'config.yaml'} for all of them.")
    value = values[key]
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)
