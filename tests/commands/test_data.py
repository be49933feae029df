"""`istp prepare` and `istp validate`, as a user runs them."""

import json

import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

from istp_cli.commands.main import app


def invoke_cli(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def test_prepare_then_validate_then_fix(tmp_path):
    data_dir = tmp_path / "data"
    for name in ("kept", "lost"):
        soundfile.write(tmp_path / f"{name}.wav", np.zeros(8000), 8000)
    (tmp_path / "table").write_text("kept yes\nlost no\n")
    prepare_result = invoke_cli("prepare", tmp_path, data_dir, "--text", tmp_path / "table")
    assert prepare_result.exit_code == 0
    assert "2 usable utterances" in prepare_result.stdout

    (tmp_path / "lost.wav").unlink()
    validate_result = invoke_cli("validate", data_dir, "--json")
    assert validate_result.exit_code == 1
    assert [problem["key"] for problem in json.loads(validate_result.stdout)["problems"]] == ["lost"]
    assert "wav.scp:2: utterance lost" in validate_result.stderr
    assert "istp validate --fix" in validate_result.stderr

    assert invoke_cli("validate", data_dir, "--fix").exit_code == 0
    report = json.loads(invoke_cli("validate", data_dir, "--json").stdout)
    assert (report["ok"], report["utterances"], report["sample_rates"]) == (True, 1, {"8000": 1})


@pytest.fixture
def multilingual_directory(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(8000), 8000)
    (tmp_path / "wav.scp").write_text("".join(f"{key} {tmp_path}/a.wav\n" for key in "abcd"))
    (tmp_path / "text").write_text("a 你好, café\nb 他说の\nc α粒子\nd say да\n", encoding="utf-8")
    return tmp_path


def test_validate_lists_unreadable_characters_and_fix_drops_them(multilingual_directory):
    result = invoke_cli("validate", multilingual_directory, "--json")
    # The recipes stop on a nonzero status, and training skips these utterances by itself.
    assert result.exit_code == 0
    assert [warning["key"] for warning in json.loads(result.stdout)["warnings"]] == ["b", "d"]
    assert all(text in result.stderr for text in ("text:2: b", "'の' (U+306E)", "text:4: d", "istp validate --fix"))

    report = json.loads(invoke_cli("validate", multilingual_directory, "--fix", "--json").stdout)
    assert (report["dropped"], report["warnings"], report["utterances"]) == (["b", "d"], [], 2)
    assert (multilingual_directory / "text").read_text(encoding="utf-8") == "a 你好, café\nc α粒子\n"


def test_validate_ignores_characters_when_a_phones_table_exists(multilingual_directory):
    (multilingual_directory / "phones").write_text("a x\nb x\nc x\nd x\n")
    report = json.loads(invoke_cli("validate", multilingual_directory, "--fix", "--json").stdout)
    assert (report["dropped"], report["warnings"], report["utterances"]) == ([], [], 4)


def test_fix_fails_when_every_transcript_is_unreadable(multilingual_directory):
    text = "".join(f"{key} да\n" for key in "abcd")
    (multilingual_directory / "text").write_text(text, encoding="utf-8")
    result = invoke_cli("validate", multilingual_directory, "--fix")
    assert result.exit_code == 1
    assert "no utterance would be left" in result.stdout
    assert (multilingual_directory / "text").read_text(encoding="utf-8") == text


def test_validate_and_prepare_a_manifest(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(8000), 8000)
    manifest = tmp_path / "manifest.jsonl"
    manifest.write_text('{"audio_filepath": "a.wav", "text": "yes"}\n{"text": "no audio"}\n')
    result = invoke_cli("validate", manifest, "--json")
    assert result.exit_code == 1
    assert [problem["kind"] for problem in json.loads(result.stdout)["problems"]] == ["bad entry"]
    assert "manifest.jsonl:2" in result.stderr
    assert "edits only Kaldi data directories" in str(invoke_cli("validate", manifest, "--fix").exception)
    assert invoke_cli("prepare", manifest, tmp_path / "data").exit_code == 0
    assert (tmp_path / "data/text").read_text() == "a yes\n"


def test_prepare_reruns_inside_the_audio_directory(tmp_path):
    for name in ("a", "b"):
        soundfile.write(tmp_path / f"{name}.wav", np.zeros(8000), 8000)
        assert invoke_cli("prepare", tmp_path, tmp_path).exit_code == 0
    assert len((tmp_path / "wav.scp").read_text().splitlines()) == 2
