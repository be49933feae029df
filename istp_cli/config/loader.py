"""Loading a `Config` from YAML files and `key=value` overrides, and saving it."""

import difflib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from istp_cli.config import Config, DataConfig
from istp_cli.errors import ConfigError
from istp_cli.files import write_text

# The behavior of release 0.4.0, for keys that it lacked and whose default differs from it.
RELEASE_0_4_SECTIONS = {"text": {"sandhi": "dictionary"}}
MAX_FILE_BYTES = 1 << 20
# Nested aliases and merge keys grow exponentially. A file with every setting has under 1,000 nodes.
MAX_EXPANDED_NODES = 10_000
MAX_REPORTED_KEY_CHARS = 200
# PyYAML also raises built-in exceptions, for deep nesting and for invalid Unicode escapes.
YAML_ERRORS = (yaml.YAMLError, RecursionError, OverflowError, ValueError)
# Keys whose value may be a path. It is made absolute, since later commands can have another working directory.
MODEL_KEYS = (
    *("init_model", "encoder.name", "synthesis.vocoder", "generation.asr", "generation.asr_zh", "generation.speaker"),
    *("study.voice.vocoder", "study.continuation.text_model", "study.judge.model"),
)
PATH_KEYS = (
    *(f"data.{key}" for key in DataConfig.model_fields),
    "generation.lists",
    "study.voice.espnet_config",
    "study.tokenizers",
    *MODEL_KEYS,
)

# The origin (file:line, or the override's text), the dotted key and the value.
ConfigEntry = tuple[str, str, Any]


def flatten_mapping(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf of the nested mapping `tree` as (`prefix` + its dotted key, value)."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten_mapping(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


DEFAULTS = dict(flatten_mapping(Config().model_dump()))


def load_config(files: Sequence[Path] = (), overrides: Sequence[str] = (), base: Config | None = None) -> Config:
    """Return the validated config.

    Args:
        files: YAML files, in increasing order of precedence.
        overrides: `key=value` strings, which take precedence over `files`.
        base: The config to update, or None for the defaults.

    Raises:
        ConfigError: A key is unknown or a value is invalid.
    """
    return apply_settings(read_settings(files, overrides), base)


def read_settings(files: Sequence[Path] = (), overrides: Sequence[str] = ()) -> list[ConfigEntry]:
    """Return the entries of files and overrides in order. Keys are validated, and values are not.

    Args:
        files: YAML files, in increasing order of precedence.
        overrides: `key=value` strings, which take precedence over `files`.
    """
    entries = []
    layers = [(path.parent, _read_file(path)) for path in files] + [(Path(), map(_parse_override, overrides))]
    for base_dir, settings in layers:
        for origin, key, value in settings:
            if key.endswith((".kind", ".precision")) and isinstance(value, str):
                value = value.lower()
            if isinstance(DEFAULTS[key], tuple) and not isinstance(value, list):
                value = [] if value is None else [value]
            entries.append((origin, key, _resolve_path_value(key, value, base_dir) if key in PATH_KEYS else value))
    return entries


def read_stored_settings(path: Path) -> list[ConfigEntry]:
    """Parse an experiment's config.yaml at `path`. A key that its release lacked keeps that release's behavior."""
    return [(str(path), key, value) for key, value in flatten_mapping(RELEASE_0_4_SECTIONS)] + read_settings([path])


def apply_settings(settings: Iterable[ConfigEntry], base: Config | None = None) -> Config:
    """Return `base`, or the defaults, updated with `settings` in order and then validated."""
    values = dict(flatten_mapping(base.model_dump()) if base else DEFAULTS)
    origins: dict[str, str] = {}
    for origin, key, value in settings:
        values[key] = value
        origins[key] = origin
    tree: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, bool) and not isinstance(DEFAULTS[key], bool):
            raise ConfigError(f"{origins[key]}: {key} is not a boolean, but its value is {value}. Correct the value.")
        *sections, name = key.split(".")
        subtree = tree
        for section in sections:
            subtree = subtree.setdefault(section, {})
        subtree[name] = value
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = ".".join(component for component in first_error["loc"] if isinstance(component, str))
        value_text = f" is {values[key]!r}" if key in values else ""
        cause = first_error["msg"].removeprefix("Value error, ")
        raise ConfigError(f"{origins.get(key, 'config')}: {key}{value_text}: {cause}. Correct the setting.") from None


def save_config(config: Config, path: Path) -> None:
    """Write every key of `config` to the YAML file at `path`, atomically."""
    write_text(path, yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True))


def load_bounded_yaml(path: Path) -> Any:
    """Load another program's YAML file at `path`, under the limit of `compose_yaml`."""
    content = path.read_bytes()
    compose_yaml(content, path)
    return yaml.safe_load(content)


def compose_yaml(text: str | bytes, origin: object) -> yaml.Node | None:
    """Parse `text` into at most MAX_EXPANDED_NODES nodes, or raise a ConfigError that names `origin`."""
    root = yaml.compose(text, yaml.SafeLoader)
    pending = [root]
    node_count = 1
    while pending:
        node = pending.pop()
        if isinstance(node, yaml.CollectionNode):
            children = list(chain.from_iterable(node.value)) if isinstance(node, yaml.MappingNode) else node.value
            pending += children
            node_count += len(children)
        if node_count > MAX_EXPANDED_NODES:
            raise ConfigError(
                f"{origin}: with its aliases (*name) and merge keys (<<) expanded, the YAML exceeds the limit of "
                f"{MAX_EXPANDED_NODES:,} keys and values. Remove nested or recursive aliases."
            )
    return root


def _parse_override(override: str) -> ConfigEntry:
    key, separator, text = override.partition("=")
    if not separator:
        raise ConfigError(f"{override!r} is not a valid override. Write it as key=value, such as s2u.train.epochs=3.")
    key = _validate_key(key.strip(), override)
    if key in PATH_KEYS and text not in ("", "null") and not text.startswith("["):
        return override, key, text
    try:
        return override, key, _parse_value(compose_yaml(text, key), override)
    except YAML_ERRORS:
        raise ConfigError(f"{override}: the value is not valid YAML. Write a list as [a, b].") from None


def _read_file(path: Path) -> Iterable[ConfigEntry]:
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is not a config file. Specify a YAML file of at most 1 MiB.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        # YAML accepts neither tabs nor no-break spaces as indentation, and both are common in pasted text.
        root = compose_yaml(text.expandtabs(4).replace("\xa0", " "), path)
        entries: dict[str, ConfigEntry] = {}
        for origin, key, value in _collect_entries(root, "", path):
            if key in entries:
                raise ConfigError(f"{origin}: {key} is already set at {entries[key][0]}. Remove one of them.")
            entries[key] = origin, key, value
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Convert it to UTF-8, for example with iconv.") from None
    except YAML_ERRORS as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())[:300]
        hint = "Indent with spaces, not tabs" if "\t" in text else "Correct the file"
        raise ConfigError(f"{path} is not valid YAML: {cause}\n{hint}.") from None
    return entries.values()


def _collect_entries(node: yaml.Node | None, prefix: str, path: Path) -> list[ConfigEntry]:
    """Return the entries under `node`. Unlike loaded values, YAML nodes retain line numbers and duplicate keys."""
    if node is None or node.tag.endswith(":null"):
        return []
    if not isinstance(node, yaml.MappingNode):
        section_name = prefix.rstrip(".") or "the file"
        raise ConfigError(
            f"{path}:{node.start_mark.line + 1}: {section_name} must contain lines of the form `key: value`."
        )
    explicit_entries: list[ConfigEntry] = []
    merged_entries: dict[str, ConfigEntry] = {}
    for key_node, value_node in node.value:
        origin = f"{path}:{key_node.start_mark.line + 1}"
        key = prefix + (key_node.value.replace("-", "_") if isinstance(key_node.value, str) else "?")
        if key_node.value == "<<":
            # In a list of merged mappings, YAML gives precedence to the first.
            for mapping in reversed(value_node.value) if isinstance(value_node, yaml.SequenceNode) else [value_node]:
                merged_entries |= {entry[1]: entry for entry in _collect_entries(mapping, prefix, path)}
        elif any(known_key.startswith(f"{key}.") for known_key in DEFAULTS):
            explicit_entries += _collect_entries(value_node, f"{key}.", path)
        else:
            explicit_entries.append((origin, _validate_key(key, origin), _parse_value(value_node, origin)))
    for _, key, _ in explicit_entries:
        merged_entries.pop(key, None)
    return [*explicit_entries, *merged_entries.values()]


def _parse_value(node: yaml.Node | None, origin: str) -> Any:
    if node is None:
        return None
    if isinstance(node, yaml.SequenceNode) and all(isinstance(item, yaml.ScalarNode) for item in node.value):
        return [_parse_value(item, origin) for item in node.value]
    if not isinstance(node, yaml.ScalarNode):
        raise ConfigError(f"{origin}: the value must be a scalar or a flat list. Remove the nesting.")
    if node.tag.endswith(":bool"):
        return node.value.lower() in ("true", "yes", "on")
    # Pydantic parses numbers: YAML would read 010 as octal, and 1e-3 as a string.
    return None if node.tag.endswith(":null") else node.value


def _validate_key(key: str, origin: str) -> str:
    key = key.replace("-", "_")
    if key in DEFAULTS:
        return key
    key = key[:MAX_REPORTED_KEY_CHARS]
    sections = {known_key.rpartition(".")[0] for known_key in DEFAULTS}
    partial_matches = [
        known_key for known_key in DEFAULTS if known_key.endswith(f".{key}") or known_key.startswith(f"{key}.")
    ]
    suggestions = partial_matches[:3] or difflib.get_close_matches(key, [*DEFAULTS, *sorted(sections)], n=1, cutoff=0)
    raise ConfigError(f"{origin}: unknown config key {key}. Did you mean {' or '.join(suggestions)}?")


def _resolve_path_value(key: str, value: Any, base_dir: Path) -> Any:
    """Make `value` absolute against `base_dir`, or else the working directory. A hub model id is left unchanged."""
    if isinstance(value, list):
        return [_resolve_path_value(key, item, base_dir) for item in value]
    if not isinstance(value, str) or "\0" in value:
        return value
    if key == "study.tokenizers":
        name, separator, model_dir = value.partition("=")
        return f"{name}={_resolve_path_value('', model_dir, base_dir)}" if separator and model_dir else value
    path = Path(value).expanduser() if value.startswith("~/") else Path(value)
    existing_path = next((candidate for candidate in (base_dir / path, path) if os.path.lexists(candidate)), None)
    return value if existing_path is None and key in MODEL_KEYS else str((existing_path or path).absolute())
