"""Loading, validating and saving configs."""

import ast
import re
import time
from pathlib import Path

import pytest

from istp_cli.config.loader import DEFAULTS, load_config, save_config
from istp_cli.errors import ConfigError

ROOT = Path(__file__).parents[2]
# ESPnet's tables text.ts.* and text.rm.* share their first word with a config section.
FILE_SUFFIXES = (".py", ".sh", ".tsv", ".log", ".json", ".scp", ".yaml", ".txt", ".html", ".parquet", ".ts", ".rm")
CANONICAL_YAML = "seed: 10\ns2u:\n  train:\n    learning_rate: 0.001\nfsq:\n  tones: false\n"


def load_yaml_content(tmp_path, content, *overrides):
    (tmp_path / "a.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config([tmp_path / "a.yaml"], overrides)


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_YAML,
        CANONICAL_YAML.replace(" ", "\xa0") + "t2u: {kind: BART}",
        "\ufeff" + CANONICAL_YAML.replace("\n", "\r\n"),
        "---\n# a note\n" + CANONICAL_YAML.replace("  ", "\t").rstrip(),
        CANONICAL_YAML.replace("0.001", "1e-3").replace("10", "010").replace("false", "No"),
        CANONICAL_YAML.replace("0.001", '"0.001"').replace("learning_rate", "learning-rate") + "encoder:\n",
        "seed: 10\ns2u.train.learning_rate: 0.001\nfsq: {tones: false}",
    ],
)
def test_accepts_yaml_formatting_variants(tmp_path, content):
    config = load_yaml_content(tmp_path, content)
    assert (config.seed, config.s2u.train.learning_rate, config.fsq.tones) == (10, 0.001, False)


def test_explicit_keys_override_merged_anchors(tmp_path):
    config = load_yaml_content(tmp_path, "s2u: {train: &t {epochs: 2, warmup: 0.5}}\nt2u: {train: {epochs: 7, <<: *t}}")
    assert (config.t2u.train.epochs, config.t2u.train.warmup, config.s2u.train.epochs) == (7, 0.5, 2)


def test_first_merged_mapping_takes_precedence(tmp_path):
    config = load_yaml_content(tmp_path, "s2u: {train: {<<: [{epochs: 2}, {epochs: 3, warmup: 0.5}]}}")
    assert (config.s2u.train.epochs, config.s2u.train.warmup) == (2, 0.5)


@pytest.mark.parametrize(
    "template", ["{{<<: &a{0} {1}, <<: *a{0}}}", "{{<<: [&a{0} {1}, *a{0}]}}", "[&a{0} {1}, *a{0}]"]
)
def test_rejects_exponential_aliases_in_bounded_time(tmp_path, template):
    content = "{seed: 1}"
    for depth in range(40):
        content = template.format(depth, content)
    start = time.process_time()
    with pytest.raises(ConfigError, match=r"a\.yaml: .* limit of 10,000"):
        load_yaml_content(tmp_path, content)
    with pytest.raises(ConfigError, match=r"fsq\.levels: .* limit of 10,000"):
        load_config([], [f"fsq.levels={content}"])
    assert time.process_time() - start < 2


def test_overrides_replace_only_their_keys(tmp_path):
    config = load_yaml_content(
        tmp_path, CANONICAL_YAML, "seed=3", "fsq.levels=[8, 5]", "fsq.decoder.layers=0", "audio.channel=1"
    )
    assert (config.seed, config.fsq.num_units, config.audio.channel) == (3, 40, 1)
    assert (config.fsq.tones, config.fsq.decoder.width) == (False, 128)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("s2u:\n  trian:\n    epochs: 3", r"a.yaml:2: unknown config key s2u.trian. Did you mean s2u.train\?"),
        ("layer: 3", r"Did you mean encoder.layer\?"),
        ("seed: 1\nrounds: 2\nseed: 3", r"a.yaml:3: seed is already set at .*a.yaml:1"),
        ("rounds: many", r"a.yaml:1: rounds is 'many': .*integer"),
        ("rounds: yes", "rounds is not a boolean"),
        ("s2u: {dropout: 0,1}", "unknown config key s2u.1"),
        ("s2u:\n  dropout: 0,1", "s2u.dropout is '0,1'"),
        ("s2u: {train: {learning_rate: nan}}", "finite"),
        ("encoder: {layer: 2, trainable_layers: 3}", "must not exceed"),
        ("encoder: hubert", "encoder must contain lines"),
        ("seed:3", "the file must contain lines"),
        ('seed: "\\U99999999"', "not valid YAML"),
        ("s2u:\n  width: 1\n\tlayers: 2", "not tabs"),
        ("seed: [", "not valid YAML"),
        ("&a {<<: *a}", "limit of 10,000"),
        ("seed: !!python/object/apply:os.getpid []", "seed is"),
        ("# 种子".encode("gbk"), "Convert it to UTF-8"),
        ("seed: 1".encode("utf-16"), "Convert it to UTF-8"),
    ],
)
def test_invalid_entry_error_names_key_and_line(tmp_path, content, message):
    with pytest.raises(ConfigError, match=message):
        load_yaml_content(tmp_path, content)


def test_unknown_override_suggests_closest_key():
    with pytest.raises(ConfigError, match=r"Did you mean t2u.train.epochs\?"):
        load_config([], ["t2u.train.epoch=3"])


def test_resolves_paths_relative_to_config_file(tmp_path):
    (tmp_path / "words #1.txt").touch()
    assert load_yaml_content(tmp_path, "data: {lexicon: 'words #1.txt'}").data.lexicon == str(tmp_path / "words #1.txt")


@pytest.mark.parametrize("path", sorted(ROOT.glob("conf/*.yaml")), ids=lambda path: path.stem)
def test_bundled_config_round_trips(tmp_path, path):
    config = load_config([path], [f"data.dump_dir={tmp_path}"])
    save_config(config, tmp_path / "saved.yaml")
    assert load_config([tmp_path / "saved.yaml"]) == config


def find_unknown_keys(source):
    """Return the dotted names in the messages of Python `source` that look like config keys but do not exist."""
    keys = [key.split(".") for key in DEFAULTS]
    sections = {section for key in keys for section in key[:-1]}
    known_keys = {".".join(key[:length]) for key in keys for length in range(1, len(key) + 1)}
    suffixes = {".".join(key[start:]) for key in keys for start in range(len(key))}
    unknown_keys = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and re.search(r" |^\.", node.value):
            for match in re.finditer(r"(?<![\w/.-])(\.?)([a-z]\w*(?:\.[a-z]\w*)+)(?![\w/(])", node.value):
                # A leading dot follows an interpolated section, as in f"{section}.train.epochs".
                is_suffix, name = match.groups()
                is_file = name.endswith(FILE_SUFFIXES)
                if (
                    name.partition(".")[0] in sections
                    and not is_file
                    and name not in (suffixes if is_suffix else known_keys)
                ):
                    unknown_keys.append(name)
    return unknown_keys


def test_messages_reference_only_existing_config_keys():
    assert find_unknown_keys('raise Error(f"Lower train.learning_rate or s2u.width, not {x}.train.epoch.")') == [
        "train.learning_rate",
        "train.epoch",
    ]
    paths = [*ROOT.glob("istp_cli/**/*.py"), *ROOT.glob("local/*.py")]
    unknown_keys = {str(path): find_unknown_keys(path.read_text(encoding="utf-8")) for path in paths}
    assert not {name: keys for name, keys in unknown_keys.items() if keys}
