"""ESPnet's Tacotron 2 and VITS as unit-to-speech models. ESPnet runs as a subprocess, in a separate environment."""

import logging
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import yaml

from istp_cli.config.loader import load_bounded_yaml
from istp_cli.errors import ConfigError, ModelError
from istp_cli.files import write_text
from istp_cli.kaldi.tables import write_table
from istp_cli.models.nn.device import get_default_device
from istp_cli.progress import Progress

logger = logging.getLogger(__name__)
SAMPLE_RATE = 22050
_STFT_CONFIG = {"n_fft": 1024, "hop_length": 256}
_ADAMW_CONFIG = {"lr": 2e-4, "betas": [0.8, 0.99], "eps": 1e-9, "weight_decay": 0.0}
_COMMON_CONFIG = {
    "token_type": "phn",
    "cleaner": None,
    "g2p": None,
    "batch_type": "numel",
    "keep_nbest_models": 5,
    "num_att_plot": 0,
}
# The networks are ESPnet's defaults, and the schedules those of its LJSpeech recipe.
# The mel filterbank matches Parallel WaveGAN's.
MODEL_CONFIGS: dict[str, dict[str, Any]] = {
    "tacotron2": {
        "tts": "tacotron2",
        "tts_conf": {"use_masking": True, "bce_pos_weight": 5.0, "use_guided_attn_loss": True},
        "feats_extract": "fbank",
        "feats_extract_conf": {**_STFT_CONFIG, "fs": SAMPLE_RATE, "n_mels": 80, "fmin": 80, "fmax": 7600},
        "optim": "adam",
        "optim_conf": {"lr": 1e-3, "eps": 1e-6},
        "grad_clip": 1.0,
        "max_epoch": 200,
        "batch_bins": 5_120_000,
        "best_model_criterion": [["valid", "loss", "min"]],
    },
    "vits": {
        "tts": "vits",
        "tts_conf": {"sampling_rate": SAMPLE_RATE},
        "feats_extract": "linear_spectrogram",
        "feats_extract_conf": _STFT_CONFIG,
        **{f"optim{suffix}": "adamw" for suffix in ("", "2")},
        **{f"optim{suffix}_conf": _ADAMW_CONFIG for suffix in ("", "2")},
        **{f"scheduler{suffix}": "exponentiallr" for suffix in ("", "2")},
        **{f"scheduler{suffix}_conf": {"gamma": 0.999875} for suffix in ("", "2")},
        "grad_clip": -1,
        "max_epoch": 1000,
        "num_iters_per_epoch": 1000,
        "batch_bins": 5_000_000,
        "best_model_criterion": [["train", "total_count", "max"]],
    },
}
# Runs before any ESPnet code. Parallel WaveGAN imports scipy.signal.kaiser, which SciPy has moved.
# ESPnet imports g2p_en, which would download NLTK data that unit inputs do not need.
PRELUDE = "import nltk, scipy.signal; scipy.signal.kaiser = scipy.signal.windows.kaiser; nltk.download = lambda _: None"
# split -> key -> (an audio file at SAMPLE_RATE, its deduplicated units)
EspnetCorpus = Mapping[str, Mapping[str, tuple[Path, np.ndarray]]]


def build_espnet_config(kind: str, user_config_path: str | None) -> dict[str, Any]:
    """Return an ESPnet training config.

    Args:
        kind: "tacotron2" or "vits".
        user_config_path: A YAML file whose top-level keys replace the defaults.
    """
    try:
        user_config = load_bounded_yaml(Path(user_config_path)) if user_config_path else {}
        return _COMMON_CONFIG | MODEL_CONFIGS[kind] | user_config
    except (yaml.YAMLError, TypeError):
        raise ConfigError(
            f"{user_config_path} is not a YAML mapping. Set study.voice.espnet_config to an ESPnet training config."
        ) from None


def train_espnet(espnet_config: dict[str, Any], corpus: EspnetCorpus, output_dir: Path, input_hash: str) -> None:
    """Train an ESPnet model, and write config.yaml, model.pth and feats_stats.npz.

    Args:
        espnet_config: The result of `build_espnet_config`.
        corpus: The "train" and "valid" splits.
        output_dir: The model directory.
        input_hash: Names the work directory, so that a rerun with the same inputs resumes.
    """
    work_dir = output_dir / f"training-{input_hash}"
    data_options = _write_training_inputs(espnet_config, corpus, work_dir)
    is_vits = espnet_config["tts"] == "vits"
    program = "gan_tts_train" if is_vits else "tts_train"
    if not (work_dir / "feats_stats.npz").exists():
        options = ["--train_shape_file", "train.scp", "--valid_shape_file", "valid.scp"]
        options += ["--collect_stats", "true", "--normalize", "none", "--output_dir", "stats", "--ngpu", "0"]
        _run_espnet(work_dir, program, *data_options, *options)
        (work_dir / "stats/train/feats_stats.npz").replace(work_dir / "feats_stats.npz")
    options = []
    for split in corpus:
        for input_name in ("text", "speech"):
            options += [f"--{split}_shape_file", f"stats/{split}/{input_name}_shape"]
    if is_vits:
        options += ["--normalize", "none"]
    else:
        options += ["--normalize", "global_mvn", "--normalize_conf", "stats_file=feats_stats.npz"]
    options += ["--output_dir", "model", "--resume", "true", *_get_gpu_options()]
    _run_espnet(work_dir, program, *data_options, *options)
    phase, criterion, _ = espnet_config["best_model_criterion"][0]
    shutil.copyfile(work_dir / "model/config.yaml", output_dir / "config.yaml")
    shutil.copyfile(work_dir / f"model/{phase}.{criterion}.ave.pth", output_dir / "model.pth")
    shutil.copyfile(work_dir / "feats_stats.npz", output_dir / "feats_stats.npz")
    for directory in output_dir.glob("training-*"):
        shutil.rmtree(directory)


def synthesize_espnet(
    model_dir: Path, sequences: Sequence[np.ndarray], vocoder: str | None, seed: int
) -> Iterator[np.ndarray]:
    """Yield the waveform of each unit sequence at SAMPLE_RATE.

    Args:
        model_dir: The output directory of `train_espnet`.
        sequences: Deduplicated unit sequences.
        vocoder: For Tacotron 2, a Parallel WaveGAN checkpoint or its ESPnet tag. None selects Griffin-Lim.
        seed: The sampling seed.
    """
    options = ["--train_config", "config.yaml", "--model_file", "model.pth"]
    if vocoder:
        options += ["--vocoder_file" if vocoder.endswith(".pkl") else "--vocoder_tag", vocoder]
    with tempfile.TemporaryDirectory(dir=model_dir, prefix=".") as temp_name:
        temp_dir = Path(temp_name)
        write_table(temp_dir / "text", {str(index): _format_units(units) for index, units in enumerate(sequences)})
        options += ["--data_path_and_name_and_type", f"{temp_dir.name}/text,text,text", "--output_dir", temp_dir.name]
        # With a large segment width, one unit spans more frames than the default maxlenratio allows.
        options += ["--seed", str(seed), "--always_fix_seed", "true", "--maxlenratio", "40"]
        _run_espnet(model_dir, "tts_inference", *options, *_get_gpu_options())
        for index in range(len(sequences)):
            yield soundfile.read(temp_dir / f"wav/{index}.wav", dtype="float32")[0]


def download_vocoder(vocoder: str) -> None:
    """Download a pretrained vocoder into Parallel WaveGAN's cache, where ESPnet looks for it.

    Args:
        vocoder: An ESPnet vocoder tag. A path to a .pkl file needs no download.
    """
    tag = vocoder.removeprefix("parallel_wavegan/")
    if not tag or tag.endswith(".pkl"):
        return
    code = "import sys, parallel_wavegan.utils; parallel_wavegan.utils.download_pretrained_model(sys.argv[1])"
    if subprocess.run([_find_espnet_python(), "-c", f"{PRELUDE}; {code}", tag], capture_output=True).returncode:
        raise ModelError(
            f"cannot download the vocoder {vocoder}. Check the name and the network, or set study.voice.vocoder to a "
            ".pkl file."
        )


def _write_training_inputs(espnet_config: dict[str, Any], corpus: EspnetCorpus, work_dir: Path) -> list[str]:
    """Write the config, token list and tables into `work_dir`, and return the ESPnet options that name them."""
    active_units = np.unique(np.concatenate([units for _, units in corpus["train"].values()]))
    write_text(work_dir / "tokens.txt", "\n".join(["<blank>", "<unk>", *map(str, active_units), "<sos/eos>", ""]))
    write_text(work_dir / "train.yaml", yaml.safe_dump(espnet_config))
    # Paths are relative to work_dir, since ESPnet splits these options at commas.
    options = ["--config", "train.yaml", "--token_list", "tokens.txt"]
    for split, entries in corpus.items():
        write_table(work_dir / f"{split}.scp", {key: path for key, (path, _) in entries.items()})
        write_table(work_dir / f"{split}.txt", {key: _format_units(units) for key, (_, units) in entries.items()})
        for table in (f"{split}.txt,text,text", f"{split}.scp,speech,sound"):
            options += [f"--{split}_data_path_and_name_and_type", table]
    return options


def _format_units(units: Iterable[int]) -> str:
    return " ".join(map(str, units))


def _get_gpu_options() -> list[str]:
    return ["--ngpu", "1" if get_default_device().type == "cuda" else "0"]


def _find_espnet_python() -> str:
    if not (python := shutil.which(os.environ.get("ISTP_ESPNET_PYTHON", ""))):
        raise ModelError(
            "Tacotron 2 and VITS need ESPnet, but ISTP_ESPNET_PYTHON is not set to a Python executable.\n"
            "In the recipe directory, run: export ISTP_ESPNET_PYTHON=$(utils/setup.sh --espnet)"
        )
    return str(Path(python).absolute())


def _run_espnet(work_dir: Path, program: str, *arguments: str) -> None:
    """Run espnet2.bin.`program` in `work_dir`, and append its output to `program`.log there."""
    command = [_find_espnet_python(), "-c", f"{PRELUDE}; from espnet2.bin.{program} import main; main()", *arguments]
    log_path = work_dir / f"{program}.log"
    logger.info(f"running {program}; its log is {log_path}")
    with log_path.open("a") as log_file, Progress(program, 0):
        exit_status = subprocess.run(command, cwd=work_dir, stdout=log_file, stderr=log_file).returncode
    if exit_status:
        last_line = log_path.read_text(errors="replace").strip().rpartition("\n")[2][:300]
        raise ModelError(
            f"ESPnet's {program} exited with status {exit_status} ({last_line}).\n"
            f"See {log_path}, and run the same command again."
        )
