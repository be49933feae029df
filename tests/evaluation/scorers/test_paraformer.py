"""Paraformer's loading: against stubs of FunASR and ModelScope, and against FunASR itself where it is installed."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from huggingface_hub import constants

from istp_cli.errors import ModelError
from istp_cli.evaluation.scorers.asr import load_recognizer
from istp_cli.evaluation.scorers.paraformer import is_paraformer

FILE_PATHS = {
    "init_param": "model.pt",
    "config": "config.yaml",
    "tokenizer_conf": {"token_list": "tokens.json"},
    "frontend_conf": {"cmvn_file": "am.mvn"},
}
REQUIRED_FILES = ("model.pt", "config.yaml", "tokens.json", "am.mvn")


def load_chinese_recognizer(name):
    return load_recognizer(str(name), "generation.asr_zh", "auto")


def write_snapshot(directory):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "configuration.json").write_text(json.dumps({"file_path_metas": FILE_PATHS}))
    for name in REQUIRED_FILES:
        (directory / name).touch()


@pytest.fixture
def mock_hub(monkeypatch, tmp_path):
    state = SimpleNamespace(directory=tmp_path / "snapshots/master", downloads=[], stdout="")

    def snapshot_download(model_id, revision, local_files_only=False):
        if not local_files_only:
            state.downloads.append(model_id)
            write_snapshot(state.directory)
        elif not state.directory.exists():
            raise ValueError("not cached")
        return str(state.directory)

    def build_model(model, disable_update, **_):
        assert disable_update
        print(state.stdout)
        return SimpleNamespace(generate=lambda input: [{"text": f"{model} {len(input)}"}])

    modules = {
        "funasr": SimpleNamespace(AutoModel=build_model),
        "funasr.download.name_maps_from_hub": SimpleNamespace(name_maps_ms={"paraformer-zh": "iic/seaco"}),
        "modelscope.hub.snapshot_download": SimpleNamespace(snapshot_download=snapshot_download),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    return state


def test_downloads_only_while_the_cache_is_incomplete(mock_hub):
    load_chinese_recognizer("paraformer-zh")
    transcripts = load_chinese_recognizer("paraformer-zh")([np.zeros(3), np.zeros(5)], "zh")
    assert transcripts == [f"{mock_hub.directory} 3", f"{mock_hub.directory} 5"]
    assert mock_hub.downloads == ["iic/seaco"]
    (mock_hub.directory / "model.pt").unlink()
    load_chinese_recognizer("paraformer-zh")
    assert mock_hub.downloads == ["iic/seaco"] * 2


def test_never_downloads_in_offline_mode(mock_hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match="not in the ModelScope cache"):
        load_chinese_recognizer("paraformer-zh")
    write_snapshot(mock_hub.directory)
    load_chinese_recognizer("paraformer-zh")
    assert not mock_hub.downloads


@pytest.mark.parametrize("name", REQUIRED_FILES)
def test_names_a_missing_file(mock_hub, name):
    write_snapshot(mock_hub.directory)
    (mock_hub.directory / name).unlink()
    with pytest.raises(ModelError, match=f"master is incomplete: it has no {name}"):
        load_chinese_recognizer(mock_hub.directory)


def test_names_a_weight_that_funasr_skipped(mock_hub):
    mock_hub.stdout = "Warning, miss key in ckpt: decoder.output_layer.bias, model.pt"
    with pytest.raises(ModelError, match=r"weights for decoder\.output_layer\.bias\."):
        load_chinese_recognizer("paraformer-zh")


def test_recognizes_a_directory_by_its_files(tmp_path):
    write_snapshot(tmp_path / "master")
    assert is_paraformer(str(tmp_path / "master"))
    (tmp_path / "whisper_vs_paraformer").mkdir()
    for name in ("config.json", "configuration.json"):
        (tmp_path / "whisper_vs_paraformer" / name).touch()
    assert not is_paraformer(str(tmp_path / "whisper_vs_paraformer"))


def test_real_funasr_loads_from_the_cache_and_rejects_a_missing_weight(tmp_path, monkeypatch):
    monkeypatch.setenv("MODELSCOPE_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    funasr = pytest.importorskip("funasr", reason="needs the paraformer extra")
    directory = tmp_path / "models/test--paraformer/snapshots/master"
    write_snapshot(directory)
    layer_sizes = {"attention_heads": 1, "linear_units": 8, "num_blocks": 1}
    config = {
        "model": "Paraformer",
        "model_conf": {"ctc_weight": 0.0},
        "encoder": "SANMEncoder",
        "encoder_conf": {"output_size": 8, "input_layer": "pe", **layer_sizes},
        "decoder": "ParaformerSANMDecoder",
        "decoder_conf": {"att_layer_num": 1, **layer_sizes},
        "predictor": "CifPredictorV2",
        "predictor_conf": {"idim": 8, "l_order": 1, "r_order": 1, "tail_threshold": 0.45},
        "frontend": "WavFrontend",
        "frontend_conf": {"n_mels": 8, "dither": 0.0},
        "tokenizer": "CharTokenizer",
        "tokenizer_conf": {"unk_symbol": "<unk>"},
    }
    (directory / "config.yaml").write_text(yaml.safe_dump(config))
    (directory / "tokens.json").write_text(json.dumps(["<blank>", "<s>", "</s>", "好", "<unk>"]))
    (directory / "am.mvn").write_text(
        f"<AddShift> 8 8\n<LearnRateCoef> 0 [ {'0 ' * 8}]\n<Rescale> 8 8\n<LearnRateCoef> 0 [ {'1 ' * 8}]\n"
    )
    # Without model.pt, FunASR builds a random model.
    (directory / "model.pt").unlink()
    weights = funasr.AutoModel(model=str(directory), device="cpu", ncpu=1, disable_update=True).model.state_dict()
    weights["decoder.output_layer.bias"][3] = 100
    torch.save(weights, directory / "model.pt")
    (transcript,) = load_chinese_recognizer("test/paraformer")(
        [np.random.default_rng(0).normal(0, 0.1, 8000).astype("f")], "zh"
    )
    assert set(transcript.replace(" ", "")) == {"好"}
    del weights["decoder.output_layer.bias"]
    torch.save(weights, directory / "model.pt")
    with pytest.raises(ModelError, match=r"weights for decoder\.output_layer\.bias\."):
        load_chinese_recognizer(directory)
