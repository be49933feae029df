"""No command destroys a user's file, and every command accepts its own earlier output."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path
from typing import get_type_hints

import numpy as np
import pytest
import soundfile

from istp_cli.commands.path_parameters import COMMAND_ROLES, DEFAULT_ROLES, NonOutputRole
from istp_cli.errors import ConfigError
from istp_cli.files import write_text
from istp_cli.kaldi.table_writer import write_features
from istp_cli.pipeline.audio_writer import write_generated_audio
from istp_cli.pipeline.output_check import check_outputs
from istp_cli.pipeline.output_kinds import list_audio_file_outputs, list_report_outputs, list_speech_directory_outputs
from tests.commands.command_tree import COMMANDS

NON_PATH_PARAMETERS = {"round_name", "dataset_name", "job", "precision", "recipe", "get", "model_groups", "name"}
READ_ONLY_GROUP = "eval "
# For each output parameter: a command line, and a user's file that it would replace.
OUTPUT_CASES = [
    ("init", "recipe_dir", "out", "out/run.sh"),
    ("prepare", "data_dir", "d out", "out/spk2utt"),
    ("configure", "exp_dir", "--exp-dir out --config my.yaml", "out/config.yaml"),
    ("g2p", "arguments", "d/text ark,t:out", "out"),
    ("dump-features", "arguments", "d d", "d/feats.scp"),
    ("extract", "arguments", "d ark,scp:a.ark,out encoder.precision=fp32", "out"),
    ("dedup", "arguments", "u ark:out", "out"),
    ("dedup", "durations", "u new --durations out", "out"),
    ("decode-t2u", "arguments", "d/text out", "out"),
    ("synthesize", "arguments", "--text hi --reference a.wav out.wav", "out.wav"),
    ("convert", "arguments", "--source d --reference a.wav out", "out/wav.scp"),
    ("continue", "arguments", "--prompt a.wav out.flac", "out.flac"),
    ("continue", "units", "--prompt a.wav --units out", "out"),
    ("train-kmeans", "output_dir", "feats.scp out", "out/model.safetensors"),
    ("train-bpe", "model", "u out", "out"),
    ("bpe", "output", "bpe.model u out", "out"),
    ("train-ulm", "arguments", "u out", "out/config.json"),
    ("train-ulm", "arguments", "u out", "out/checkpoint-500.pt"),
    ("perturb", "output_dir", "d out", "out/text"),
    ("compare", "output_dir", "d --units a=u --out-dir out", "out/RESULTS.md"),
    ("eval", "exp_dir", "--exp-dir out", "out/results.json"),
    ("eval generation", "exp_dir", "--exp-dir out", "out/report.html"),
    ("study report", "exp_dir", "--exp-dir out", "out/RESULTS.md"),
    ("pack", "output_dir", "out", "out/README.md"),
    ("export", "output", "out.onnx", "out.onnx"),
    ("espnet-text", "output_dir", "u out --name hubert --num-units 9", "out/text.ts.hubert"),
    ("listening pages", "output_dir", "out a=d", "out/key.json"),
    ("listening pages", "output_dir", "out a=d", "out/pages/clips/mine.wav"),
]


def read_tree():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def user_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.wav", "b.wav"):
        soundfile.write(name, 0.3 * np.sin(np.arange(8000)), 16000)
    write_text(Path("d/wav.scp"), f"103-1 {tmp_path}/a.wav\n")
    write_text(Path("d/text"), "103-1 4 2\n")
    write_text(Path("d/utt2spk"), "103-1 103\n")
    write_text(Path("u"), "a 1 1 2 3\nb 3 3\n")
    write_text(Path("my.yaml"), "seed: 1\n")


@pytest.fixture
def run_command_line(run_cli):
    return lambda command_line: run_cli(*shlex.split(command_line))


@pytest.fixture
def assert_refused(run_cli):
    def run_and_compare(command_line, expected_message):
        expected_tree = read_tree()
        message = run_cli(*shlex.split(command_line), expect_failure=True).stderr
        assert expected_message in message and "nothing is overwritten" in message
        assert read_tree() == expected_tree

    return run_and_compare


def test_every_path_parameter_has_a_role():
    for path, command in COMMANDS.items():
        name = " ".join(path)
        annotations = get_type_hints(command.callback) if command.callback else {}
        parameters = {parameter.name for parameter in command.params} & annotations.keys()
        assert COMMAND_ROLES.get(name, {}).keys() <= parameters, name
        for parameter in parameters - DEFAULT_ROLES.keys() - COMMAND_ROLES.get(name, {}).keys():
            is_scalar = not re.search(r"\b(str|Path)\b", repr(annotations[parameter]))
            is_metric_input = name.startswith(READ_ONLY_GROUP) and not re.search("out|save|write|dest", parameter)
            assert is_scalar or is_metric_input or parameter in NON_PATH_PARAMETERS, (
                f"add {parameter} of `istp {name}` to COMMAND_ROLES in istp_cli/commands/path_parameters.py"
            )
    assert COMMAND_ROLES.keys() <= set(map(" ".join, COMMANDS))


def test_every_output_parameter_has_a_test_case():
    declared = {
        (command, parameter)
        for command, roles in COMMAND_ROLES.items()
        for parameter, role in roles.items()
        if not isinstance(role, NonOutputRole)
    }
    assert declared == {case[:2] for case in OUTPUT_CASES}


@pytest.mark.parametrize(("command", "parameter", "arguments", "user_file"), OUTPUT_CASES)
def test_users_file_is_never_replaced(assert_refused, command, parameter, arguments, user_file):
    write_text(Path(user_file), "precious\n")
    assert_refused(f"{command} {arguments}", f"{user_file} exists")


@pytest.mark.parametrize("output", ["b.wav", "d/text", "d/utt2spk", "d/wav.scp", "my.yaml", "link", "new/../b.wav"])
def test_audio_and_data_tables_are_not_unit_tables(assert_refused, output):
    Path("link").symlink_to("d/utt2spk")
    assert_refused(f"extract a.wav {output}", "istp did not write it")


@pytest.mark.parametrize(
    "command_line",
    [
        "extract a.wav a.wav",
        "train-bpe u u",
        "dedup u ./u",
        "dedup ark:u ark,t:d/../u",
        "dedup u symlink",
        "dedup symlink u",
        "dedup u hardlink",
        "dedup u ark,scp:new.ark,u",
        "dedup scp:u.scp ark:u.ark",
        "g2p d/text lexicon --lexicon lexicon",
        "g2p d/text lexicon data.lexicon=lexicon",
        "g2p d/text lexicon --config lexicon.yaml",
    ],
)
def test_input_is_not_an_output_under_any_name(run_command_line, assert_refused, command_line):
    Path("symlink").symlink_to("u")
    os.link("u", "hardlink")
    run_command_line("dedup u ark,scp:u.ark,u.scp")
    write_text(Path("lexicon"), "kaldi K AA1 L D IY0\n")
    write_text(Path("lexicon.yaml"), "data: {lexicon: lexicon}\n")
    assert_refused(command_line, "is an input")


@pytest.mark.parametrize("outputs", ["o --durations ./o", "ark,scp:o,o.scp --durations o.scp", "o --durations here/o"])
def test_two_outputs_cannot_share_a_file(assert_refused, outputs):
    Path("here").symlink_to(".")
    assert_refused(f"dedup u {outputs}", "is the same file")


def test_read_only_output_is_refused(run_command_line, assert_refused):
    run_command_line("dedup u out")
    Path("out").chmod(0o444)
    assert_refused("dedup u out", "is read-only")


def test_replaced_file_keeps_its_mode(run_command_line):
    Path("out").touch(0o600)
    run_command_line("dedup u out")
    assert Path("out").read_text() == "a 1 2 3\nb 3\n" and Path("out").stat().st_mode & 0o777 == 0o600


def test_feature_table_is_not_a_unit_table(assert_refused):
    write_features("ark,scp:feats.ark,feats.scp", [("a", np.ones((3, 2), np.float32))])
    assert_refused("dedup u ark:feats.ark", "istp did not write it")
    assert_refused("dedup u ark,scp:new.ark,feats.scp", "istp did not write it")
    assert_refused("dump-features d .", "istp did not write it")


@pytest.mark.parametrize(
    "command_line",
    [
        *(f"dedup u {output}" for output in ("out", "ark:out", "ark,scp:o.ark,o.scp", "d/units", "/dev/null")),
        *(f"dedup u out{suffix}" for suffix in (".txt.gz", ".jsonl", ".jsonl.gz", ".parquet")),
        *(f"dedup no_units {output}" for output in ("out", "ark:out", "out.gz", "out.jsonl", "out.parquet")),
        "g2p d/text out",
        "train-bpe u bpe.model",
        "espnet-text u out --num-units 9",
        "prepare . out",
        "configure --exp-dir out --config my.yaml",
        "listening pages out a=d",
        "perturb d out",
        "dump-features d d --encoder {encoder} --layer 1",
    ],
)
def test_rerun_replaces_its_own_output(run_command_line, encoder_dir, command_line):
    write_text(Path("no_units"), "a\n")
    initial_tree = read_tree()
    for _ in range(2):
        run_command_line(command_line.format(encoder=encoder_dir))
    assert initial_tree.items() <= read_tree().items()


def test_rerun_replaces_its_own_kmeans_model_but_no_other_kind(run_command_line, assert_refused):
    write_features("ark,scp:feats.ark,feats.scp", [("a", np.arange(20, dtype=np.float32).reshape(10, 2))])
    for clusters in (2, 3):
        run_command_line(f"train-kmeans feats.scp out --clusters {clusters}")
    assert '"clusters": 3' in Path("out/config.json").read_text()
    assert_refused("train-ulm u out", "istp did not write it")


@pytest.mark.parametrize(("output", "content"), [("lexicon", "kaldi K AA1 L D IY0\n"), ("d/phones", "103-1 S IY1\n")])
def test_users_file_in_the_format_of_phones_is_backed_up(run_command_line, output, content):
    write_text(Path(output), content)
    run_command_line(f"g2p d/text {output}")
    assert [path.read_text() for path in Path(output).parent.glob(".backup/*")] == [content]


def test_only_an_edited_report_is_backed_up(evaluated_experiment):
    for name in ("results.json", "RESULTS.md", "report.html"):
        shutil.copy2(evaluated_experiment.exp_dir / name, name)
    check_outputs(list_report_outputs("."))
    assert not Path(".backup").exists()
    Path("RESULTS.md").write_text("my notes")
    check_outputs(list_report_outputs("."))
    assert [path.read_text() for path in Path(".backup").iterdir()] == ["my notes"]


def test_manifest_with_more_columns_is_not_a_unit_table(assert_refused):
    import pyarrow.parquet

    record = {"id": "a", "units": [1, 2], "text": "hello"}
    Path("mine.jsonl").write_text(json.dumps(record))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([record]), "mine.parquet")
    for output in ("mine.jsonl", "mine.parquet"):
        assert_refused(f"dedup u {output}", "istp did not write it")


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".ogg"])
def test_generated_audio_is_replaceable_and_a_recording_is_not(suffix):
    path = Path(f"out{suffix}")
    write_generated_audio(path, np.zeros(16000, np.float32), 16000)
    check_outputs(list_audio_file_outputs(path))
    soundfile.write(path, np.zeros(16000, np.float32), 16000)
    with pytest.raises(ConfigError, match="istp did not write it"):
        check_outputs(list_audio_file_outputs(path))


def test_recording_in_a_directory_of_generated_speech_is_kept():
    for name in ("synthetic", ".lock"):
        Path(name).touch()
    write_text(Path("wav.scp"), "a /elsewhere/a.wav\n")
    check_outputs(list_speech_directory_outputs(".", ["a.wav"]))
    with pytest.raises(ConfigError, match=r"b\.wav exists"):
        check_outputs(list_speech_directory_outputs(".", ["a.wav", "b.wav"]))


def test_audio_that_an_input_table_refers_to_is_kept(run_command_line, assert_refused):
    run_command_line("listening pages out a=d")
    (clip,) = Path("out/pages/clips").iterdir()
    write_text(Path("piped.scp"), f"a cat {clip} |\n")
    assert_refused("listening pages out a=piped.scp", "is an input")
