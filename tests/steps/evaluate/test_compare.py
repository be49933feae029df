"""`istp compare`, `istp perturb`, and the `istp eval` commands that score one table."""

import json

import numpy as np
import pytest
import soundfile
from sklearn.metrics import homogeneity_score

from istp_cli.kaldi.table_writer import write_units
from istp_cli.kaldi.tables import read_table
from istp_cli.utils.units import dedup_units
from tests.fixtures.comparison import write_text_table


@pytest.fixture
def run_eval(tone_corpus, run_cli):
    """A function that runs `istp eval COMMAND TABLE` on the tone corpus, and returns the scores."""

    def run_command(command, table, *options):
        arguments = [table, "--data", tone_corpus.data_dir, "--json", *options, *tone_corpus.overrides]
        return json.loads(run_cli("eval", command, *arguments).stdout)["languages"]["und"]

    return run_command


@pytest.fixture
def alignments_path(tone_corpus, tmp_path):
    labels = {key: np.repeat(units, 2) for key, units in tone_corpus.units["phones"].items()}
    return write_text_table(tmp_path / "phones.ali", labels)


@pytest.mark.parametrize(
    ("command", "metric_key"),
    [("content", "content_per"), ("prosody", "pitch_r2"), ("speaker", "speaker_accuracy"), ("robustness", "ued_noise")],
)
def test_eval_command_matches_compare(run_eval, tone_corpus, comparison, command, metric_key):
    actual = run_eval(command, tone_corpus.root / "random")
    expected = comparison.scores["random"]
    assert actual[metric_key] == expected[metric_key]
    assert actual["intervals"][metric_key] == expected["intervals"][metric_key]


def test_compare_reports_no_agreement(comparison):
    assert not {"wer", "bleu"} & comparison.scores["phones"].keys()


def test_content_per_is_invariant_to_token_names_row_order_and_dedup(run_eval, tone_corpus, comparison, tmp_path):
    table = {
        key: [f"<{99 - unit}>" for unit in dedup_units(units)]
        for key, units in reversed(tone_corpus.units["random"].items())
    }
    scores = run_eval("content", write_text_table(tmp_path / "a", table))
    assert scores["content_per"] == comparison.scores["random"]["content_per"]


def test_prosody_is_undefined_without_a_constant_frame_rate(run_eval, tone_corpus, tmp_path):
    table = {
        key: dedup_units(units)[: 3 + index % 12]
        for index, (key, units) in enumerate(tone_corpus.units["phones"].items())
    }
    assert run_eval("prosody", write_text_table(tmp_path / "a", table))["pitch_r2"] is None


def test_pnmi_uses_all_utterances_of_reference_alignments(tone_corpus, run_cli, alignments_path):
    arguments = [tone_corpus.root / "random", "--data", tone_corpus.data_dir, "--alignments", alignments_path]
    arguments += ["--json", "eval.content.steps=1"]
    scores = json.loads(run_cli("eval", "content", *arguments).stdout)["languages"]["und"]
    phones, units = (np.concatenate(list(tone_corpus.units[name].values())) for name in ("phones", "random"))
    assert scores["pnmi"] == pytest.approx(100 * homogeneity_score(phones, units))
    assert scores["aligned_utterances"] == 128
    write_text_table(alignments_path, {"other": [1]})
    assert "aligns no scored utterance" in run_cli("eval", "content", *arguments, expect_failure=True).stderr


def test_abx_scores_frame_units_and_rejects_deduplicated_units(tone_corpus, run_cli, alignments_path, tmp_path):
    options = ["--alignments", alignments_path, "--utt2spk", tone_corpus.data_dir / "utt2spk", "--silence", 0]
    scores = json.loads(run_cli("eval", "abx", tone_corpus.root / "speaker", *options, "--json").stdout)
    # These units encode the phones, but no two speakers have an id in common.
    assert (scores["across_speaker"], scores["frame_rate"], scores["triphones"]) == (50, 50, 128 * 10)
    assert scores["within_speaker"] < 5
    table = {key: dedup_units(units)[: int(key[-1]) * 2] for key, units in tone_corpus.units["phones"].items()}
    table_path = write_text_table(tmp_path / "dedup", table)
    message = run_cli("eval", "abx", table_path, *options, expect_failure=True).stderr
    assert str(table_path) in message
    assert "without deduplication" in message


def test_bitrate_reads_durations_from_a_data_directory(tone_corpus, run_cli, tmp_path):
    table_path = write_text_table(tmp_path / "units", {"s0-000": [0, 0, 15, 3]})
    seconds = soundfile.info(tone_corpus.root / "s0-000.wav").duration
    for options, bits_per_unit in (([], 4), (["--num-units", 1024], 10)):
        output = run_cli("eval", "bitrate", table_path, "--data", tone_corpus.data_dir, "--json", *options).stdout
        assert json.loads(output)["bitrate_uniform"] == pytest.approx(bits_per_unit * 3 / seconds)
    assert "either --data DATA_DIR or --utt2dur" in run_cli("eval", "bitrate", table_path, expect_failure=True).stderr


def test_robustness_scores_configured_kinds_and_kinds_in_the_table(run_eval, tone_corpus, tmp_path):
    perturbed_table = {f"gain-{key}": units for key, units in tone_corpus.units["phones"].items()}
    table_path = write_text_table(tmp_path / "units", tone_corpus.units["phones"] | perturbed_table)
    scores = run_eval("robustness", table_path, "eval.perturbations=[pitch]")
    assert {key: value for key, value in scores.items() if "ued" in key} == {"ued_pitch": None, "ued_gain": 0}


def test_rejects_a_sequence_above_the_length_limit(tone_corpus, run_cli, tmp_path):
    table_path = write_text_table(tmp_path / "units", {"s0-000": [1, 2] * 100_001})
    message = run_cli("eval", "content", table_path, "--data", tone_corpus.data_dir, expect_failure=True).stderr
    assert f"{table_path}: utterance s0-000 has 200,002 units" in message


def test_scores_tokenizers_on_their_common_keys(tone_corpus, run_cli, tmp_path):
    entries = [(key, units) for key, units in tone_corpus.units["phones"].items() if key.startswith("s0")]
    write_units(f"ark:{tmp_path}/a.ark", entries[:10])
    write_text_table(tmp_path / "b", dict(entries[10:]) | {"unknown-key": [1]})
    specs = [f"subset=ark:{tmp_path}/a.ark", f"subset={tmp_path}/b", f"full={tone_corpus.root}/phones"]
    summary = run_cli("compare", tone_corpus.data_dir, "--units", *specs, "--out-dir", tmp_path, *tone_corpus.overrides)
    assert "112 more utterances are excluded" in summary.stdout
    results = json.loads((tmp_path / "results.json").read_text())
    subset_scores, full_scores = (results["tokenizers"][name]["scores"]["data"]["und"] for name in ("subset", "full"))
    assert subset_scores["bitrate"] == full_scores["bitrate"] > 0
    assert subset_scores["content_per"] is subset_scores["speaker_accuracy"] is None
    assert "probes could not run" in (tmp_path / "RESULTS.md").read_text()


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--units phones", "expected NAME=TABLE"),
        ("--units a={root}/data/utt2spk --units a={root}/phones", "have different units for s0-000"),
        ("--units a={root}/phones --reference b", "Choose from: a"),
        ("--units a={root}/data", "holds no S2U model"),
        ("--units a={tmp}/other", "has no utterance of the data. Use the keys of wav.scp or segments, such as s0-000"),
        ("--units a={root}/phones --train-data {root}/data", "is in both"),
        ("--units a={root}/phones --out-dir {tmp}", "is an experiment"),
    ],
)
def test_rejects_invalid_arguments(tone_corpus, run_cli, tmp_path, monkeypatch, options, expected_message):
    monkeypatch.chdir(tmp_path)
    write_text_table(tmp_path / "other", {"x": [1]})
    (tmp_path / "config.yaml").touch()
    arguments = options.format(root=tone_corpus.root, tmp=tmp_path).split()
    assert expected_message in run_cli("compare", tone_corpus.data_dir, *arguments, expect_failure=True).stderr
    assert not list(tmp_path.rglob("*.json"))


def test_robustness_without_perturbed_units_suggests_istp_perturb(tone_corpus, run_cli, tmp_path):
    table_path = write_text_table(tmp_path / "a", tone_corpus.units["phones"])
    output = run_cli("eval", "robustness", table_path, "--data", tone_corpus.data_dir, expect_failure=True)
    assert "istp perturb" in output.stderr


def test_perturb_writes_a_valid_directory_deterministically(tone_corpus, run_cli, tmp_path):
    def run_perturb(name, *options):
        run_cli("perturb", tone_corpus.data_dir, tmp_path / name, "--seconds", 3, *options)
        return {key: soundfile.read(path)[0] for key, path in read_table(tmp_path / name / "wav.scp").items()}

    audio = run_perturb("a")
    same_seed_audio = run_perturb("b")
    other_seed_audio = run_perturb("c", "--seed", 1)
    assert {key.split("-")[0] for key in audio} == {"noise", "reverb", "pitch", "tempo", "telephone", "silence", "gain"}
    assert len(audio) == 14
    assert all(np.array_equal(audio[key], same_seed_audio[key]) for key in audio)
    assert other_seed_audio.keys() != audio.keys()
    run_cli("validate", tmp_path / "a")
    # The same arguments may be rerun into the same directory.
    assert run_perturb("a").keys() == audio.keys()


def test_perturb_never_overwrites_inputs_or_writes_outside_its_directory(tone_corpus, run_cli, tmp_path):
    data_dir = tmp_path / "data"
    output_dir = tmp_path / "out"
    data_dir.mkdir()
    write_text_table(data_dir / "wav.scp", {"/../../../x": tone_corpus.root / "s0-000.wav"})
    assert "nothing is overwritten" in run_cli("perturb", tone_corpus.data_dir, data_dir, expect_failure=True).stderr
    run_cli("perturb", data_dir, output_dir)
    assert len(list(tmp_path.rglob("*.wav"))) == len(list((output_dir / "wav").iterdir())) == 7
    assert "nothing is overwritten" in run_cli("perturb", output_dir, output_dir, expect_failure=True).stderr
