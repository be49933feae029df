"""The commands on plain files."""

import shutil
import subprocess
import sys

import kaldiio
import numpy as np
import pytest
import soundfile

from istp_cli.kaldi.table_reader import read_units


@pytest.fixture
def model_dir(trained_experiment):
    return trained_experiment.exp_dir / "round1"


def read_frame_units(specifier):
    return np.concatenate([units for _, units in read_units(specifier)])


@pytest.mark.parametrize("round_index", [0, 1])
def test_units_from_audio_and_from_stored_features_agree(trained_experiment, corpora, tmp_path, round_index):
    trained_experiment(
        "extract", "--round", round_index, corpora["train"], f"ark,scp:{tmp_path}/u.ark,{tmp_path}/u.scp"
    )
    assert (
        np.mean(
            read_frame_units(f"scp:{tmp_path}/u.scp")
            == read_frame_units(f"ark:{trained_experiment.exp_dir}/round{round_index}/train/units.ark")
        )
        > 0.997
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["u.ark", "u.scp"]


@pytest.mark.parametrize(("precision", "min_match_fraction"), [("fp32", 0.999), ("bf16", 0.98)])
def test_units_do_not_depend_on_batching_or_sharding(
    run_cli, model_dir, corpora, tmp_path, precision, min_match_fraction
):
    extract_arguments = ("extract", "--model", model_dir, "--precision", precision)
    run_cli(*extract_arguments, corpora["test"], tmp_path / "whole")
    run_cli(*extract_arguments, corpora["test"] / "wav.scp", tmp_path / "again")
    for job in ("2/3", "3/3", "1/3"):
        run_cli(*extract_arguments, corpora["test"], tmp_path / "shards", "--job", job)
    unbatched_output = "".join(
        run_cli(*extract_arguments, wav, "ark,t:-").stdout for wav in sorted(corpora["test"].glob("wav/*"))
    )
    (tmp_path / "alone").write_text(unbatched_output)
    assert (tmp_path / "again").read_bytes() == (tmp_path / "whole").read_bytes()
    for table_name in ("shards", "alone"):
        assert (
            np.mean(read_frame_units(tmp_path / table_name) == read_frame_units(tmp_path / "whole"))
            >= min_match_fraction
        )


def test_formats_rates_and_pipes_reach_the_model(run_cli, model_dir, data_factory, tmp_path):
    samples = (
        data_factory.synthesize_tones(["see", "do", "may", "你"], np.random.default_rng(0))[:16000] * 32767
    ).astype("i2")
    soundfile.write(tmp_path / "a.wav", samples, 16000)
    soundfile.write(tmp_path / "b.flac", np.stack([samples, samples], 1), 16000, subtype="PCM_24")
    soundfile.write(tmp_path / "c.wav", samples.repeat(3), 48000)
    soundfile.write(tmp_path / "d.wav", samples[:399], 16000)
    soundfile.write(tmp_path / "e.wav", 0 * samples, 16000)
    lines = [f"{path.stem} {path}" for path in tmp_path.iterdir()]
    (tmp_path / "wav.scp").write_text("\n".join([*lines, f"f cat {tmp_path}/a.wav |"]))
    log = run_cli("extract", "--model", model_dir, tmp_path / "wav.scp", tmp_path / "units").stderr
    units = {key: sequence.tolist() for key, sequence in read_units(tmp_path / "units")}
    assert units["a"] == units["b"] == units["f"]
    assert [len(units[key]) for key in "acde"] == [25, 25, 0, 25]
    assert "with no units: 1" in log


def test_dumped_features_are_compressed_matrices_that_kaldiio_reads(run_cli, model_dir, encoder_dir, corpora, tmp_path):
    run_cli("dump-features", corpora["valid"], tmp_path, "--encoder", encoder_dir, "--layer", 2, "--precision", "fp32")
    features = dict(kaldiio.load_scp(str(tmp_path / "feats.scp")))
    value_count = sum(matrix.size for matrix in features.values())
    assert 2 * value_count < (tmp_path / "feats.ark").stat().st_size < 2.1 * value_count
    run_cli("extract", "--model", model_dir, f"scp:{tmp_path}/feats.scp", tmp_path / "units")
    assert np.array_equal(read_frame_units(tmp_path / "units"), read_frame_units(f"ark:{model_dir}/valid/units.ark"))


def test_dedup_writes_units_and_durations(run_cli, tmp_path):
    (tmp_path / "in").write_text("b 54 54 88 88 3\nutt12 7\nc\n")
    assert run_cli("dedup", tmp_path / "in", "ark,t:-", "--durations", tmp_path / "d").stdout.split("\n")[:2] == [
        "b 54 88 3",
        "utt12 7",
    ]
    assert {key: sequence.tolist() for key, sequence in read_units(tmp_path / "d")} == {
        "b": [2, 2, 1],
        "utt12": [1],
        "c": [],
    }


def test_g2p_with_a_lexicon(run_cli, tmp_path):
    (tmp_path / "text").write_text("b 你好\na See Kaldi\n")
    (tmp_path / "lexicon").write_text("kaldi K AA1 L D IY0\n")
    run_cli("g2p", tmp_path / "text", f"ark,t:{tmp_path}/phones", "--lexicon", tmp_path / "lexicon")
    assert (tmp_path / "phones").read_text() == "a S IY1 K AA1 L D IY0\nb n i2 h ao3\n"


def test_decoding_text_equals_the_experiments_table(run_cli, model_dir, corpora, tmp_path):
    run_cli("decode-t2u", "--model", model_dir / "s2u", corpora["test"] / "text", tmp_path / "pseudo")
    assert np.array_equal(read_frame_units(tmp_path / "pseudo"), read_frame_units(f"ark:{model_dir}/test/pseudo.ark"))


@pytest.mark.parametrize(("text", "cause"), [("...", "has no phones"), ("thought", "was not trained on"), ("мир", "м")])
def test_rejects_empty_or_unsupported_text(run_cli, model_dir, tmp_path, text, cause):
    (tmp_path / "text").write_text(f"a see\nb {text}\n")
    message = run_cli(
        "decode-t2u", "--model", model_dir, tmp_path / "text", tmp_path / "out", expect_failure=True
    ).stderr
    assert "utterance b" in message and cause in message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("model.safetensors", "cut", "cannot load"),
        ("config.json", "{", "corrupt"),
        ("config.json", '{"format_version": 99}', "Upgrade istp"),
    ],
)
def test_rejects_corrupt_or_newer_model(run_cli, model_dir, corpora, tmp_path, name, content, cause):
    model_copy = shutil.copytree(model_dir / "s2u", tmp_path / "model")
    (model_copy / name).write_text(content)
    assert (
        cause
        in run_cli("extract", "--model", model_copy, corpora["valid"], tmp_path / "out", expect_failure=True).stderr
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["extract"], "Give --round K"),
        (["extract", "--round", "1", "a.wav"], "Give DATA OUT"),
        (["extract", "--round", "1", "--job", "3/2"], "J/N"),
        (["extract", "--round", "1", "--set", "nope"], "train, valid, test"),
        (["extract", "--round", "1", "--precision", "fp8"], "encoder.precision is 'fp8'"),
        (["train-s2u-ctc", "--round", "0"], "train-s2u-fsq"),
        (["eval", "round=1"], "Did you mean rounds?"),
    ],
)
def test_invalid_arguments_give_one_error_message(trained_experiment, arguments, cause):
    assert cause in trained_experiment(*arguments, expect_failure=True).stderr


def test_commands_with_no_model_to_run_never_import_torch(evaluated_experiment, tmp_path):
    script = (
        "import sys; from istp_cli.commands.main import app\n"
        "for command in ('g2p', 'dump-features', 'train-s2u-fsq', 'extract', 'dedup', 'train-t2u', 'decode-t2u'):\n"
        "    app([command, '--round', '0', '--exp-dir', sys.argv[1]], standalone_mode=False)\n"
        "app(['pack', sys.argv[2], '--round', '1', '--exp-dir', sys.argv[1]], standalone_mode=False)\n"
        "app(['estimate-disk', '--hours', '1'], standalone_mode=False)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, evaluated_experiment.exp_dir, tmp_path], check=True)


@pytest.mark.parametrize("command", ["extract", "dump-features"])
def test_each_recording_is_decoded_once(run_cli, model_dir, encoder_dir, corpora, tmp_path, monkeypatch, command):
    monkeypatch.setattr("istp_cli.steps.tokenizer.extract_files.SHARD_SECONDS", 0.1)
    monkeypatch.setattr("istp_cli.steps.prepare.dump_features.SHARD_SECONDS", 0.1)
    wav, output_path = corpora["test"] / "wav/d-000.wav", tmp_path / "out"
    (tmp_path / "wav.scp").write_text(
        "".join(f"{recording_id} echo {recording_id} >> {tmp_path}/runs; cat '{wav}' |\n" for recording_id in "xy")
    )
    (tmp_path / "segments").write_text("a x 0 0.2\nb y 0 0.2\nc x 0.1 -1\nd y 0.1 0.3\n")
    options = ["--model", model_dir] if command == "extract" else ["--encoder", encoder_dir, "--layer", 2]
    run_cli(command, *options, tmp_path, output_path)
    assert (tmp_path / "runs").read_text().split() == ["x", "y"]
    lines = (output_path if command == "extract" else output_path / "feats.scp").read_text().splitlines()
    assert [line[0] for line in lines] == list("abcd")


def test_another_precision_inside_an_experiment_is_computed_from_the_audio(
    experiment_runner, corpora, tmp_path, monkeypatch
):
    from istp_cli.models.encoder.encoder import Encoder

    encode, used_precisions = Encoder.encode, set()
    monkeypatch.setattr(
        Encoder, "encode", lambda self, *rest: used_precisions.add(self.precision) or encode(self, *rest)
    )
    experiment_runner("extract", "--round", 0, "--set", "test", "--precision", "bf16")
    assert used_precisions == {"bf16"}
    experiment_runner("extract", "--round", 0, "--precision", "bf16", corpora["test"], tmp_path / "plain")
    assert np.array_equal(
        read_frame_units(f"ark:{experiment_runner.exp_dir}/round0/test/units.ark"), read_frame_units(tmp_path / "plain")
    )
    experiment_runner("dedup", "--round", 0)


def test_round_on_plain_files_reads_the_experiments_channel(
    create_experiment, corpora, tmp_path, monkeypatch, model_dir
):
    left, right = (soundfile.read(corpora["test"] / f"wav/d-00{index}.wav")[0][:4000] for index in (0, 3))
    soundfile.write(tmp_path / "stereo.wav", np.stack([left, right], axis=1), 16000)
    experiment = create_experiment("audio.channel=1")
    monkeypatch.setattr("istp_cli.commands.units.require_s2u_dir", lambda *_: model_dir)

    def extract_units(*arguments):
        return experiment("extract", *arguments, tmp_path / "stereo.wav", "ark,t:-").stdout

    expected_left, expected_right = (extract_units("--model", model_dir, f"audio.channel={index}") for index in (0, 1))
    assert extract_units("--round", 1) == expected_right != extract_units("--model", model_dir)
    assert extract_units("--round", 1, "audio.channel=0") == expected_left != expected_right


def test_utterance_id_cannot_escape_the_output_directory(run_cli, model_dir, encoder_dir, corpora, tmp_path):
    (tmp_path / "in/out").mkdir(parents=True)
    (tmp_path / "in/wav.scp").write_text(f"../../escaped {corpora['test']}/wav/d-000.wav\n")
    run_cli("dump-features", tmp_path / "in", tmp_path / "in/out", "--encoder", encoder_dir, "--layer", 2)
    run_cli("extract", "--model", model_dir, tmp_path / "in", tmp_path / "in/out/units")
    assert (tmp_path / "in/out/units").read_text().startswith("../../escaped ")
    assert not list(tmp_path.rglob("*escaped*"))
