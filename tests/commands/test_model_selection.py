"""Bundled model names and the default model, with a tiny packed model in place of the real bundle."""

import pickle
import shutil

import pytest

from istp_cli import load_tokenizer
from istp_cli.errors import ModelError


@pytest.fixture(scope="module")
def bundle_directory(trained_experiment, tmp_path_factory):
    directory = tmp_path_factory.mktemp("bundled")
    trained_experiment("pack", directory / "mini-en-zh", "--model", trained_experiment.exp_dir / "round1")
    trained_experiment("pack", directory / "mini-en-zh-fast", "--model", trained_experiment.exp_dir / "round0")
    return directory


@pytest.fixture(autouse=True)
def patch_bundle_directory(bundle_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("istp_cli.models.manifest.BUNDLE_DIRECTORY", bundle_directory)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def audio_path(corpora):
    return corpora["test"] / "wav/d-000.wav"


def test_names_and_default_resolve_to_the_bundle(run_cli, trained_experiment, audio_path):
    round0, round1 = (trained_experiment("extract", "--round", index, audio_path, "ark,t:-").stdout for index in (0, 1))
    assert round0 != round1
    assert run_cli("extract", audio_path, "ark,t:-").stdout == round1
    assert run_cli("extract", "--model", "mini-en-zh", audio_path, "ark,t:-").stdout == round1
    assert run_cli("extract", "--model", "mini-en-zh-fast/s2u", audio_path, "ark,t:-").stdout == round0
    assert load_tokenizer().encode(audio_path) == list(map(int, round1.split()[1:]))
    assert load_tokenizer("mini-en-zh-fast").encode(audio_path) == list(map(int, round0.split()[1:]))


def test_existing_directory_shadows_the_name_but_not_the_default(bundle_directory, tmp_path, audio_path):
    expected_default = load_tokenizer().encode(audio_path)
    shutil.copytree(bundle_directory / "mini-en-zh-fast", tmp_path / "mini-en-zh")
    assert load_tokenizer("mini-en-zh").encode(audio_path) == load_tokenizer("mini-en-zh-fast").encode(audio_path)
    assert load_tokenizer().encode(audio_path) == expected_default


def test_text_commands_use_the_default_model(run_cli, trained_experiment, tmp_path):
    (tmp_path / "text").write_text("a see do\n")
    run_cli("decode-t2u", "text", "units.txt")
    assert (tmp_path / "units.txt").read_text() == trained_experiment(
        "decode-t2u", "--round", 1, "text", "ark,t:-"
    ).stdout
    run_cli("espnet-text", "units.txt", "espnet")
    assert len((tmp_path / "espnet/tokens.istp.txt").read_text().splitlines()) == 4 * 4 * 4 + 3


def test_export_uses_the_default_model(run_cli, bundle_directory, monkeypatch):
    exported = []
    monkeypatch.setattr("istp_cli.steps.export.onnx.export_onnx", lambda s2u, _: exported.append(s2u.model_dir))
    run_cli("export", "tokenizer.onnx")
    assert exported == [bundle_directory / "mini-en-zh/s2u"]


def test_missing_components_are_named(run_cli, audio_path, tmp_path):
    for arguments in (("synthesize", "--text", "see"), ("convert", "--source", audio_path)):
        message = run_cli(*arguments, "--reference", audio_path, "out.wav", expect_failure=True).stderr
        assert "the bundled model mini-en-zh has no de-tokenizer" in message
    assert (
        "has no unit language model"
        in run_cli("continue", "--prompt", audio_path, "out.wav", expect_failure=True).stderr
    )
    assert not (tmp_path / "out.wav").exists()
    with pytest.raises(ModelError, match="the bundled model mini-en-zh has no de-tokenizer"):
        load_tokenizer().convert(audio_path, audio_path)


def test_explicit_exp_dir_never_falls_back_to_the_default(run_cli, trained_experiment, audio_path):
    assert "Give --round K" in trained_experiment("extract", audio_path, "ark,t:-", expect_failure=True).stderr
    assert "Give --round K" in run_cli("export", "a.onnx", "--exp-dir", "exp/latest", expect_failure=True).stderr
    assert "Give --round K" in run_cli("extract", expect_failure=True).stderr


def test_pickled_bundled_model_loads_from_another_installation(bundle_directory, tmp_path, audio_path, monkeypatch):
    pickled = pickle.dumps(load_tokenizer("mini-en-zh-fast"))
    assert str(bundle_directory).encode() not in pickled
    monkeypatch.setattr(
        "istp_cli.models.manifest.BUNDLE_DIRECTORY", shutil.copytree(bundle_directory, tmp_path / "other")
    )
    assert pickle.loads(pickled).encode(audio_path) == load_tokenizer("mini-en-zh-fast").encode(audio_path)


def test_missing_bundle_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr("istp_cli.models.manifest.BUNDLE_DIRECTORY", tmp_path)
    with pytest.raises(ModelError, match="the bundled model mini-en-zh is missing"):
        load_tokenizer()
