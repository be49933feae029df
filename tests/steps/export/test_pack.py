"""`istp pack`, and loading its output."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import torch
from huggingface_hub import ModelCard
from safetensors.numpy import load_file, save_file

from istp_cli import load_tokenizer
from istp_cli.errors import ModelError
from istp_cli.models.metadata import ModelMetadata
from istp_cli.report.model_card import ModelCardScores, render_model_card
from istp_cli.steps.export.model_scores import anonymize_scores


@pytest.fixture(scope="module")
def packed_dir(generation_experiment, tmp_path_factory):
    original_dir = tmp_path_factory.mktemp("packed") / "original_dir"
    generation_experiment("pack", original_dir, "--round", 1)
    return original_dir.rename(original_dir.with_name("moved 模型 [1]"))


@pytest.fixture
def packed_copy(packed_dir, tmp_path):
    return shutil.copytree(packed_dir, tmp_path / "copy")


def test_relocated_pack_matches_the_round(packed_dir, generation_experiment, run_cli):
    packed_tokenizer = load_tokenizer(packed_dir)
    round_tokenizer = load_tokenizer(generation_experiment.exp_dir / "round1")
    audio = generation_experiment.root / "my voice.flac"
    assert packed_tokenizer._s2u.metadata.config.encoder.name == str(packed_dir / "encoder")
    assert packed_tokenizer.encode(audio) == round_tokenizer.encode(audio)
    assert packed_tokenizer.encode_text("see 你好") == round_tokenizer.encode_text("see 你好")
    assert np.array_equal(packed_tokenizer.convert(audio, audio).samples, round_tokenizer.convert(audio, audio).samples)
    assert run_cli("extract", "--model", packed_dir, audio, "ark,t:-").stdout.split()[1:] == list(
        map(str, packed_tokenizer.encode(audio))
    )


def test_pack_contains_no_paths_data_or_pickles(packed_dir, tmp_path_factory):
    files = [path for path in packed_dir.rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".safetensors", ".md"}
    for private_text in (str(tmp_path_factory.getbasetemp()), "a-000", "see do", "seed list", "语音", "实验"):
        assert not [path for path in files if private_text.encode() in path.read_bytes()]


def test_model_card_has_only_the_scores_of_the_packed_models(packed_dir, generation_experiment, tmp_path):
    model_card = ModelCard.load(packed_dir / "README.md")
    results = json.loads((generation_experiment.exp_dir / "results.json").read_bytes())
    assert model_card.data.library_name == "istp"
    assert f" {results['tokenizers']['round 1']['scores']['test']['en']['bitrate']:.1f} (" in model_card.text
    assert "conversion, round 1" in model_card.text and "round 0" not in model_card.text
    experiment = generation_experiment.copy(tmp_path)
    experiment("train-t2u", "--round", 1, "t2u.train.epochs=1")
    assert "out of date" in experiment("pack", tmp_path / "out", "--round", 1, expect_failure=True).stderr
    shutil.rmtree(experiment.exp_dir / "round1/u2s")
    experiment("decode-t2u", "--round", 1)
    experiment("pack", tmp_path / "out", "--round", 1)
    assert "This card holds no scores" in (tmp_path / "out/README.md").read_text()


@pytest.mark.parametrize("name", ["s2u/model.safetensors", "encoder/model.safetensors", "s2u/config.json", "istp.json"])
def test_rejects_file_with_one_modified_byte(packed_copy, name):
    content = bytearray((packed_copy / name).read_bytes())
    content[-1] ^= 1
    (packed_copy / name).write_bytes(content)
    with pytest.raises(ModelError, match=f"{name} is corrupt"):
        load_tokenizer(packed_copy)


def test_rejects_missing_file_and_newer_format(packed_copy):
    (packed_copy / "t2u/config.json").unlink()
    with pytest.raises(ModelError, match=r"t2u/config\.json is missing"):
        load_tokenizer(packed_copy)
    (packed_copy / "istp.json").write_text('{"format_version": 3}')
    with pytest.raises(ModelError, match=r"format version 3.*Upgrade istp"):
        load_tokenizer(packed_copy)


def test_only_an_unmodified_pack_is_replaced(packed_copy, generation_experiment):
    generation_experiment("pack", packed_copy, "--round", 0)
    assert json.loads((packed_copy / "s2u/config.json").read_bytes())["kind"] == "s2u-fsq"
    (packed_copy / "notes.txt").write_text("mine")
    for output_dir in (packed_copy, generation_experiment.exp_dir / "round1", packed_copy / "notes.txt"):
        assert (
            "nothing is overwritten"
            in generation_experiment("pack", output_dir, "--round", 1, expect_failure=True).stderr
        )
    assert (packed_copy / "notes.txt").read_text() == "mine"


def test_edited_readme_is_not_overwritten(packed_copy, packed_dir, run_cli):
    (packed_copy / "README.md").write_text("edited README")
    assert "edited after packing" in run_cli("pack", packed_copy, "--model", packed_dir, expect_failure=True).stderr
    assert (packed_copy / "README.md").read_text() == "edited README"
    load_tokenizer(packed_copy)


def test_readme_of_a_pack_with_no_recorded_hash_is_backed_up(packed_copy, packed_dir, run_cli, tmp_path):
    manifest = json.loads((packed_copy / "istp.json").read_bytes())
    del manifest["readme_sha256"]
    (packed_copy / "istp.json").write_text(json.dumps(manifest))
    (packed_copy / "README.md").write_text("edited README")
    run_cli("pack", packed_copy, "--model", packed_dir)
    assert [path.read_text() for path in (tmp_path / ".backup").iterdir()] == ["edited README"]


def test_pack_does_not_replace_its_source(packed_copy, run_cli):
    assert "is an input" in run_cli("pack", packed_copy, "--model", packed_copy, expect_failure=True).stderr


def test_round_over_the_content_limit_is_not_packed(generation_experiment, tmp_path, monkeypatch):
    validation = json.loads((generation_experiment.exp_dir / "round1/validation.json").read_bytes())
    validation["en"]["content_per"] = 100
    monkeypatch.setattr("istp_cli.steps.tokenizer.select_round.run_json_step", lambda *_: validation)
    message = generation_experiment("pack", tmp_path / "out", "--round", 1, expect_failure=True).stderr
    assert "guards.max_content_per" in message and not (tmp_path / "out").exists()


def test_half_stores_matrices_as_fp16_and_keeps_the_units(packed_dir, generation_experiment, run_cli, tmp_path):
    run_cli("pack", tmp_path / "half", "--model", packed_dir, "--half")
    for component in ("s2u", "t2u", "u2s"):
        expected, actual = (
            load_file(root / component / "model.safetensors") for root in (packed_dir, tmp_path / "half")
        )
        assert sum(tensor.nbytes for tensor in actual.values()) < 0.6 * sum(
            tensor.nbytes for tensor in expected.values()
        )
        for name, tensor in expected.items():
            assert tensor.ndim > 1 or actual[name].tobytes() == tensor.tobytes()
    tokenizer = load_tokenizer(tmp_path / "half")
    audio = generation_experiment.root / "my voice.flac"
    assert {parameter.dtype for parameter in tokenizer._s2u.model.parameters()} == {torch.float32}
    assert np.mean(np.equal(tokenizer.encode(audio), load_tokenizer(packed_dir).encode(audio))) > 0.97
    assert tokenizer.encode_text("see 你好") == load_tokenizer(packed_dir).encode_text("see 你好")


def test_half_keeps_statistics_and_values_outside_the_fp16_range(packed_copy, run_cli, tmp_path):
    (packed_copy / "istp.json").unlink()
    values = {"huge": 1e6, "tiny": 1e-9, "centroids": 0.1, "backbone.mean": 0.1, "weight": 0.1}
    save_file(
        {name: np.full((2, 2), value, "f4") for name, value in values.items()}, packed_copy / "t2u/model.safetensors"
    )
    run_cli("pack", tmp_path / "half", "--model", packed_copy, "--half")
    tensors = load_file(tmp_path / "half/t2u/model.safetensors")
    assert [name for name, tensor in tensors.items() if tensor.dtype == np.float16] == ["weight"]


def test_credits_are_appended_to_the_model_card(packed_dir, run_cli, tmp_path):
    (tmp_path / "credits.md").write_text("- [AISHELL-1](https://example.org), *Apache 2.0*\n")
    run_cli("pack", tmp_path / "out", "--model", packed_dir, "--credits", tmp_path / "credits.md")
    readme = (tmp_path / "out/README.md").read_text()
    assert readme.endswith("## Credits\n\n- [AISHELL-1](https://example.org), *Apache 2.0*\n")


@pytest.mark.parametrize(
    ("init_model", "expected_name"), [("/home/alice/model", "an earlier istp model"), ("mini-en-zh", "mini-en-zh")]
)
def test_adapted_model_names_only_a_bundled_init_model(packed_copy, run_cli, tmp_path, init_model, expected_name):
    (packed_copy / "istp.json").unlink()
    metadata = json.loads((packed_copy / "s2u/config.json").read_bytes())
    metadata["config"]["init_model"] = init_model
    (packed_copy / "s2u/config.json").write_text(json.dumps(metadata))
    run_cli("pack", tmp_path / "out", "--model", packed_copy)
    assert f"adapted from {expected_name}, and has the same unit ids" in (tmp_path / "out/README.md").read_text()
    assert b"alice" not in (tmp_path / "out/s2u/config.json").read_bytes()


def test_model_card_describes_a_fine_tuned_whisper_encoder():
    encoder = {"name": "openai/whisper-base", "revision": "abc", "layer": 6, "trainable_layers": 2, "lora_rank": 8}
    metadata = ModelMetadata(kind="s2u-ctc", config={"encoder": encoder}, units_from="", live_units=(3, 9))
    model_card = ModelCard(render_model_card({"s2u": metadata}, None))
    assert model_card.data.base_model == "openai/whisper-base"
    assert "layer 6 of the encoder of openai/whisper-base (revision abc)" in model_card.text
    assert (
        "Layers 5 to 6 were fine-tuned with LoRA of rank 8" in model_card.text
        and "2 of the unit ids" in model_card.text
    )


def test_model_card_anonymizes_user_set_names():
    labels = ["test_arctic, en", "alice, bob, en", "alice, bob, zh", "test_acme, zh (synthetic)", "clinic"]
    scores = anonymize_scores(ModelCardScores("", dict.fromkeys(labels), {"alice, en, TTS, round 4": None}))
    assert list(scores.units) == ["test_arctic, en", "set 1, en", "set 1, zh", "set 2, zh (synthetic)", "set 3"]
    assert list(scores.speech) == ["list 1, en, TTS, round 4"]


def test_loads_by_hub_name(packed_dir, generation_experiment, tmp_path, monkeypatch):
    repository = tmp_path / "models--someone--tones"
    commit = "a" * 40
    shutil.copytree(packed_dir, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    audio = generation_experiment.root / "my voice.flac"
    assert load_tokenizer("someone/tones").encode(audio) == load_tokenizer(packed_dir).encode(audio)


def test_encodes_a_batch_of_files_arrays_and_tensors_with_times(packed_dir, generation_experiment):
    tokenizer = load_tokenizer(packed_dir)
    path = generation_experiment.root / "my voice.flac"
    samples = soundfile.read(path, dtype="float32")[0]
    frames = tokenizer.encode(path)
    short_units = tokenizer.encode(samples[:8000].tolist(), 16000)
    assert tokenizer.encode([path, torch.tensor(samples[:8000]), samples[:9], samples], 16000) == [
        frames,
        short_units,
        [],
        frames,
    ]
    assert tokenizer.encode([]) == []
    (timed_units,) = tokenizer.encode([path], dedup=True, times=True)
    assert timed_units.units == tokenizer.encode(path, dedup=True)
    assert timed_units.starts[1:] == timed_units.ends[:-1] and 0 <= len(samples) / 16000 - timed_units.ends[-1] < 0.04
    assert [frames[round(start / 0.04)] for start in timed_units.starts] == timed_units.units
