"""Units as ESPnet text."""

import re
import subprocess

import pytest
import yaml

from istp_cli.kaldi.tables import read_table
from istp_cli.steps.synthesis.espnet_tts import PRELUDE


def test_espnet_text_has_one_character_per_unit(run_cli, tmp_path):
    (tmp_path / "units").write_text("b 0 0 2\na 1\nempty\n")
    run_cli("espnet-text", tmp_path / "units", tmp_path, "--num-units", 3)
    assert (tmp_path / "text.ts.istp").read_text(encoding="utf-8") == "a 丁\nb 一一丂\n"
    assert (tmp_path / "text.rm.istp").read_text(encoding="utf-8") == "a 丁\nb 一丂\n"
    assert (tmp_path / "tokens.istp.txt").read_text(encoding="utf-8") == "<blank>\n<unk>\n一\n丁\n丂\n<sos/eos>\n"
    assert (
        "has unit 2"
        in run_cli("espnet-text", tmp_path / "units", tmp_path, "--num-units", 2, expect_failure=True).stderr
    )


@pytest.mark.slow
def test_espnet_discrete_asr_trains_on_exported_units(trained_experiment, corpora, tmp_path, espnet_python):
    for name in ("train", "valid"):
        trained_experiment(
            "espnet-text", f"scp:{trained_experiment.exp_dir}/round1/{name}/units.scp", tmp_path / name, "--round", 1
        )
        (tmp_path / name / "text").write_bytes((corpora[name] / "text").read_bytes())
    words = sorted({word for text in read_table(tmp_path / "train/text").values() for word in text.split()})
    (tmp_path / "words").write_text("\n".join(["<blank>", "<unk>", *words, "<sos/eos>"]), encoding="utf-8")
    block = {"attention_heads": 2, "linear_units": 64, "num_blocks": 1}
    settings = {
        "model": "discrete_asr",
        "model_conf": {"ctc_weight": 0.3, "share_decoder_input_output_embed": False},
        "frontend": "embed",
        "frontend_conf": {"embed_dim": 32},
        "encoder": "transformer",
        "encoder_conf": block | {"output_size": 32, "input_layer": None},
        "decoder": "transformer",
        "decoder_conf": block,
        "optim": "adam",
        "optim_conf": {"lr": 0.01},
        **{"batch_type": "unsorted", "batch_size": 8, "max_epoch": 6, "num_workers": 0, "num_att_plot": 0},
        **{"src_token_type": "char", "src_token_list": "train/tokens.istp.txt", "token_type": "word"},
        **{"token_list": "words", "use_preprocessor": True, "use_matplotlib": False, "use_tensorboard": False},
    }
    for name in ("train", "valid"):
        tables = [[f"{name}/text.ts.istp", "src_text", "text"], [f"{name}/text", "text", "text"]]
        settings |= {f"{name}_data_path_and_name_and_type": tables, f"{name}_shape_file": [f"{name}/text"]}
    (tmp_path / "asr.yaml").write_text(yaml.safe_dump(settings))
    program = f"{PRELUDE}; from espnet2.bin.mt_train import main; main()"
    command = [espnet_python, "-c", program, "--config", "asr.yaml", "--output_dir", "asr"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    losses = [float(value) for value in re.findall(r"\[valid\].* loss=([\d.]+)", log)]
    assert len(losses) == 6 and losses[-1] < losses[0] / 2, log
