"""`istp eval agreement`, `consistency` and `bitrate`."""

import json
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from istp_cli.commands.evaluate import app
from istp_cli.errors import TableError
from istp_cli.kaldi.table_writer import write_units


@pytest.fixture
def run_metric(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke_with_tables(arguments, **tables):
        for name, content in tables.items():
            Path(name).write_text(content, encoding="utf-8")
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return invoke_with_tables


def test_agreement_of_an_ark_and_a_text_table(run_metric):
    write_units("ark:ref.ark", [("a", [1, 2, 3]), ("b", [4])])
    scores = run_metric("agreement ark:ref.ark hyp --json", hyp="a [ 1 2 3 ]\n")
    assert (scores["wer"], scores["missing"]) == (25, 1)


def test_identical_files_score_wer_0_and_bleu_100(run_metric):
    output = run_metric("agreement ref ref", ref="a x y z w v\nb p q r s\n")
    assert re.search(r"WER \(%\) +0\.00 .*\nBLEU-4 +100\.00 +\(95%: 100\.00 to 100\.00\)\n", output)


def test_consistency_compares_different_speakers(run_metric):
    tables = {"units": "a 1 2\nb 1 2\nc 1 3\n", "text": "a Hi.\nb hi\nc HI!\n", "utt2spk": "a s\nb s\nc t\n"}
    scores = run_metric("consistency units --text text --utt2spk utt2spk --json", **tables)
    assert (scores["ued"], scores["pairs"]) == (50, 4)


def test_no_repeated_text_is_not_measurable(run_metric):
    tables = {"units": "a 1\nb 2\n", "text": "a yes\nb no\n"}
    assert re.search(r"UED \(%\) +not measurable", run_metric("consistency units --text text", **tables))
    assert run_metric("consistency units --text text --json")["self_bleu4"] is None


def test_bitrate_is_entropy_times_unit_rate(run_metric):
    assert (
        run_metric("bitrate units --utt2dur utt2dur --json", units="a 1 1 2 3 4\n", utt2dur="a 0.5\n")["bitrate"] == 16
    )


@pytest.mark.parametrize(
    ("arguments", "other_table", "message"),
    [
        ("agreement units other", "b 1\n", "units, other: .* no utterance in common"),
        ("consistency units --text other", "b hi\n", "units, other: .* no utterance in common"),
        ("bitrate units --utt2dur other", "b 1\n", "units, other: utterance a has units but no duration"),
        ("bitrate units --utt2dur other", "a 1,5\n", "other: utterance a has the duration '1,5'"),
    ],
)
def test_errors_name_the_files(run_metric, arguments, other_table, message):
    with pytest.raises(TableError, match=message):
        run_metric(arguments, units="a 1\n", other=other_table)
