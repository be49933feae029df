"""Which config keys enter a fingerprint."""

import json

import pytest

from istp_cli.config import Config, S2UConfig, loader
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.hashed_settings import FORMAT_1_KEYS, select_hashed_settings
from istp_cli.utils.hashing import hash_values


class ExtendedS2UConfig(S2UConfig):
    """The `s2u` section of a later release, with one more key."""

    new_option: float = 0.5


class ExtendedConfig(Config):
    """A config with the extended `s2u` section."""

    s2u: ExtendedS2UConfig = ExtendedS2UConfig(**Config().s2u.model_dump())


def test_new_config_key_is_hashed_only_if_it_differs_from_its_default(trained_experiment, monkeypatch):
    monkeypatch.setattr(loader, "Config", ExtendedConfig)
    monkeypatch.setitem(loader.DEFAULTS, "s2u.new_option", 0.5)
    experiment = Experiment(trained_experiment.exp_dir)
    assert experiment.config.s2u.new_option == 0.5
    assert experiment.graph.get_s2u_step(0).is_done()
    assert experiment.graph.get_s2u_step(1).is_done()

    changed_step = Experiment(trained_experiment.exp_dir, overrides=["s2u.new_option=0.25"]).graph.get_s2u_step(0)
    assert changed_step.settings["s2u.new_option"] == 0.25
    assert not changed_step.is_done()


# Release 0.4.0 computed these hashes for its default config.
@pytest.mark.parametrize(
    ("prefix", "expected"),
    [
        ("s2u.", "5b939dcfa6b5"),
        ("fsq.", "73f5aba0808f"),
        ("t2u.", "3e5c849d849b"),
        ("decode.", "09f6f7f53825"),
        ("eval.", "65890681dbff"),
        ("kmeans.", "5ce9b201b46e"),
        ("u2s.", "782a10b9970a"),
        ("synthesis.", "e870993a052c"),
        ("generation.", "e6f0f197434d"),
        ("ulm.", "d1cc564ab1dc"),
        ("study.", "1510c869407d"),
    ],
)
def test_default_settings_hash_as_in_format_1(prefix, expected):
    assert hash_values(select_hashed_settings(Config(), (prefix,))) == expected


def test_format_1_keys_are_config_keys():
    assert FORMAT_1_KEYS.issubset(loader.DEFAULTS)


def test_disabled_options_are_not_hashed(trained_experiment):
    """Experiments that were stored mtimes_before these options existed must stay up to date."""
    for model in ("s2u", "t2u"):
        settings = json.loads((trained_experiment.exp_dir / "round1" / model / "fingerprint").read_text())["settings"]
        assert {key.partition(".")[0] for key in settings} <= {"seed", "utt2lang", "encoder", "fsq", model}
        assert "t2u.ctc.purity" not in settings
