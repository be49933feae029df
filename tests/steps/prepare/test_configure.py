"""`istp configure` with an initial model, and on an earlier release's config."""

import pytest
import yaml

from istp_cli.config import Config
from istp_cli.config.loader import load_config
from istp_cli.models.metadata import ModelMetadata


@pytest.fixture
def run_configure(run_cli, tmp_path):
    """Configure `tmp_path`/exp from a preset, to adapt the model in `tmp_path`/model."""
    model_overrides = [
        "encoder.name=a/b",
        "encoder.revision=abc",
        "fsq.levels=[5, 5]",
        "s2u.width=48",
        "s2u.train.epochs=9",
    ]
    ModelMetadata(kind="s2u-ctc", config=load_config([], model_overrides), units_from="a").save(tmp_path / "model/s2u")
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/mini.yaml").write_text("rounds: 4\ns2u: {width: 16}\ngeneration: {pairs: 7}")
    (tmp_path / "conf/adapt.yaml").write_text("s2u: {train: {epochs: 2, warmup: 0.5}}")

    def configure_experiment(*arguments, directory=tmp_path / "exp", expect_failure=False):
        options = ["--exp-dir", directory, "--config", tmp_path / "conf/mini.yaml", "init_model=model"]
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(tmp_path)
            result = run_cli("configure", *options, *arguments, expect_failure=expect_failure)
        return result.stderr if expect_failure else load_config([directory / "config.yaml"])

    return configure_experiment


def test_precedence_is_preset_then_model_then_adapt_then_user(run_configure, tmp_path):
    (tmp_path / "my.yaml").write_text("s2u: {train: {warmup: 0.25}}")
    config = run_configure("--config", "my.yaml")
    assert (config.init_model, config.rounds, config.generation.pairs) == (str(tmp_path / "model"), 1, 7)
    assert (config.s2u.width, config.fsq.levels, config.encoder.revision) == (48, (5, 5), "abc")
    assert (config.s2u.train.epochs, config.s2u.train.warmup) == (2, 0.25)


def test_encoder_override_resets_the_revision(run_configure):
    config = run_configure("encoder.name=c/d", "rounds=2")
    assert (config.encoder.name, config.encoder.revision, config.rounds) == ("c/d", "main", 2)


def test_rejects_an_init_model_inside_the_experiment(run_configure, tmp_path):
    assert "Name a new experiment" in run_configure(directory=tmp_path / "model", expect_failure=True)
    assert not (tmp_path / "model/config.yaml").exists()


def test_config_without_sandhi_key_stays_on_dictionary_tones(run_cli, tmp_path):
    (tmp_path / "my.yaml").write_text("rounds: 2")
    (tmp_path / "old").mkdir()
    (tmp_path / "old/config.yaml").write_text(yaml.safe_dump(Config().model_dump(mode="json", exclude={"text"})))
    for name, expected in [("old", "dictionary"), ("old", "dictionary"), ("new", "surface")]:
        run_cli("configure", "--exp-dir", tmp_path / name, "--config", tmp_path / "my.yaml")
        assert run_cli("configure", "--exp-dir", tmp_path / name, "--get", "text.sandhi").stdout.strip() == expected
