"""Store the model kinds that `make.py` omits, and their outputs: python -m tests.formats.make_variants NAME.tar.xz

The archive is extracted over version1.tar.xz, whose encoder, corpora and features it shares. It never changes.
The tests call the `compute_*` functions on the current code, and compare their results with the stored ones.

version1_variants.tar.xz was written by release 0.4.0 (commit badb120), running this script as of commit 427bff5.
"""

import contextlib
import itertools
import json
import os
import shutil
import signal
import sys
import tarfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import soundfile
import torch
from safetensors.numpy import save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from istp_cli import load_tokenizer
from istp_cli.kaldi.data_dir import DataDir
from istp_cli.kaldi.sources import compute_audio_fingerprint
from istp_cli.kaldi.utterance import Utterance
from tests.conftest import ExperimentRunner, run_istp, synthesize_tones, write_corpus
from tests.formats.make import ROOT, WORDS, configure_experiment, patch_audio_fingerprint

# An upgrade of the front end must not change the phones of a stored T2U: 你好 has third-tone sandhi.
TEXTS = ["see do may", "may", "你好", "好 do 你 see may do"]
VARIANT_SETTINGS = [
    "t2u.kind=bart",
    "t2u.bart.width=16",
    "t2u.train.epochs=150",
    "augment.hours=0.002",
    "prosody.marks=true",
    "prosody.long_ratio=1.5",
    "prosody.high_semitones=0.5",
    "prosody.low_semitones=0.5",
    "prosody.train.max_steps=40",
    "prosody.train.precision=fp32",
    "u2s.upsampling=cross_attention",
    "u2s.patch=1",
    "u2s.units.width=16",
]
ULM_SETTINGS = [
    "ulm.width=16",
    "ulm.inner=32",
    "ulm.layers=1",
    "ulm.chunk=16",
    "ulm.bpe_merges=6",
    "ulm.train.epochs=30",
    "ulm.train.learning_rate=1e-2",
    "ulm.train.precision=fp32",
]
# Dropout is off because its masks depend on the device. The EMA is on so that the checkpoint holds one.
RESUME_ARGUMENTS = [
    "train-s2u-ctc",
    "--round=2",
    "s2u.width=16",
    "s2u.dropout=0",
    "s2u.channel_dropout=0",
    "s2u.frame_dropout=0",
    "s2u.train.max_steps=12",
    "s2u.train.average=0.9",
]
CHECKPOINT_STEP = 8
S2U_MODELS = {
    "fsq": "exp/round0",
    "kmeans": "models/kmeans",
    "prosody_marks": "variants/round1",
    "trainable_layers": "models/trainable_layers",
}
T2U_MODELS = {"bart": "variants/round0", "plain_bart": "models/plain_bart"}
U2S_MODELS = {"durations": "packed", "cross_attention": "variants/round0"}


def restore_audio(root):
    """Regenerate the corpora's audio files, which version1.tar.xz omits."""
    for seed, (name, size) in enumerate({"train": (20, "a"), "valid": (4, "c"), "test": (4, "de")}.items()):
        write_corpus(root / name, *size, seed)


def open_experiment(root, name):
    experiment = ExperimentRunner(root)
    experiment.exp_dir = root / name
    return experiment


def build_waveform():
    return np.pad(synthesize_tones(WORDS, np.random.default_rng(0)), 640)


def compute_speech_units(root, model_dir):
    return load_tokenizer(root / model_dir, [f"encoder.name={root / 'encoder'}"]).encode(build_waveform(), 16000)


def compute_text_units(root, model_dir):
    """The unit table of TEXTS, for greedy decoding and for beam search."""
    text_path = root / "t2u_input"
    text_path.write_text("".join(f"utt{index} {text}\n" for index, text in enumerate(TEXTS)), encoding="utf-8")
    arguments = "decode-t2u", "--model", root / model_dir, text_path, "ark,t:-"
    return {f"beam={beam}": run_istp(*arguments, "--beam", beam).stdout.splitlines() for beam in (1, 3)}


def compute_continuations(root):
    """The unit LM's continuation of one prompt, for greedy decoding and for seeded sampling."""
    soundfile.write(root / "prompt.wav", build_waveform(), 16000)
    arguments = ["continue", "--model", root / "variants/round0", f"encoder.name={root / 'encoder'}"]
    arguments += ["--prompt", root / "prompt.wav", "--prompt-seconds=0.7", "--seconds=4", "--units=ark,t:-", "--seed=1"]
    return {f"temperature={value}": run_istp(*arguments, "--temperature", value).stdout.strip() for value in (0, 1.5)}


def compute_mel(root, model_dir, seed=3):
    """The log-mel frames `(time, bins)` that the de-tokenizer passes to its vocoder."""
    mels = []

    def record_mel(mel):
        mels.append(mel.cpu().numpy())
        return torch.zeros(1)

    # Guidance and full noise make the output depend on the flow network, and not only on the coarse decoder.
    overrides = ["synthesis.steps=4", "synthesis.guidance=1", "synthesis.temperature=1"]
    with patch("istp_cli.inference.synthesis.load_vocoder", return_value=record_mel):
        tokenizer = load_tokenizer(root / model_dir, [*overrides, f"encoder.name={root / 'encoder'}"])
        tokenizer.synthesize("see do may", (build_waveform(), 16000), seed=seed)
    return np.concatenate(mels)


def compute_resumed_curves(root):
    """Finish the interrupted training run, and return the steps and values of each loss that it logs."""
    ExperimentRunner(root)(*RESUME_ARGUMENTS)
    events = EventAccumulator(str(root / "exp/round2/s2u/tensorboard")).Reload()
    return {
        tag: {str(event.step): event.value for event in events.Scalars(tag)} for tag in ("train/loss", "valid/loss")
    }


def compute_audio_fingerprints(root):
    """Every step's fingerprint depends on this hash, which the stored experiments replace by a patch."""
    data_dir = root / "fingerprinted"
    data_dir.mkdir()
    (data_dir / "wav.scp").write_text("call /absent/call.wav\nbook flac -c -d -s /absent/book.flac |\n")
    (data_dir / "segments").write_text("book-1 book 0 -1\ncall-1 call 0.5 2.25 1\n")
    (data_dir / "audio.wav").write_bytes(bytes(100))
    os.utime(data_dir / "audio.wav", (1_700_000_000, 1_700_000_000))
    with contextlib.chdir(data_dir):
        file_fingerprint = compute_audio_fingerprint([Utterance("utt", "utt", "audio.wav")])
    return {"data_dir": compute_audio_fingerprint(DataDir.load(data_dir).utterances), "file": file_fingerprint}


def train_variants():
    variants = open_experiment(ROOT, "variants")
    configure_experiment(variants, "--config", ROOT / "exp/config.yaml", *VARIANT_SETTINGS)
    variants.prepare_data()
    variants.run_round(0)
    variants("train-u2s", "--round=0")
    for command in ("train-s2u-ctc", "extract", "dedup"):
        variants(command, "--round=1")
    run_istp(
        "train-ulm", f"ark:{variants.exp_dir}/round0/train/units.ark", variants.exp_dir / "round0/ulm", *ULM_SETTINGS
    )
    (features,) = ROOT.glob("dump/*/train/feats.scp")
    run_istp("train-kmeans", features, ROOT / S2U_MODELS["kmeans"], "--clusters=12", "--width-ms=40")

    scratch = open_experiment(ROOT, "scratch")
    shutil.copytree(variants.exp_dir, scratch.exp_dir)
    scratch("train-t2u", "--round=0", "t2u.bart.monotonic=false")
    shutil.copytree(scratch.exp_dir / "round0/t2u", ROOT / T2U_MODELS["plain_bart"] / "t2u")
    settings = "encoder.trainable_layers=1", "s2u.train.encoder_learning_rate=1e-3", "s2u.width=16"
    scratch("configure", "--dump-dir", scratch.exp_dir / "dump", *settings)
    scratch.prepare_data()
    scratch("train-s2u-fsq")
    shutil.copytree(scratch.exp_dir / "round0/s2u", ROOT / S2U_MODELS["trainable_layers"] / "s2u")
    shutil.rmtree(scratch.exp_dir)


def interrupt_training():
    """Stop round 2's training with SIGTERM. The trainer runs one more step, then saves a checkpoint."""
    optimizer_step = torch.optim.AdamW.step
    step_numbers = itertools.count(1)

    def step_and_signal(optimizer):
        optimizer_step(optimizer)
        if next(step_numbers) == CHECKPOINT_STEP - 1:
            signal.raise_signal(signal.SIGTERM)

    with patch.object(torch.optim.AdamW, "step", step_and_signal):
        ExperimentRunner(ROOT)(*RESUME_ARGUMENTS, expect_failure=True)
    shutil.rmtree(ROOT / "exp/round2/s2u/tensorboard")


def list_files():
    paths = (path for path in ROOT.rglob("*") if path.is_file() and path.suffix not in (".lock", ".log"))
    return {path for path in paths if "tensorboard" not in path.parts}


def main(archive_path):
    ROOT.mkdir()
    with tarfile.open(Path(__file__).with_name("version1.tar.xz")) as archive:
        archive.extractall(ROOT, filter="data")
    restore_audio(ROOT)
    base_files = list_files()
    with patch_audio_fingerprint(), tarfile.open(archive_path, "w:xz") as archive:
        train_variants()
        interrupt_training()
        # Added now, since resuming deletes the checkpoint.
        for path in sorted(list_files() - base_files):
            archive.add(path, path.relative_to(ROOT))
        outputs = {name: compute_speech_units(ROOT, model_dir) for name, model_dir in S2U_MODELS.items()}
        outputs |= {name: compute_text_units(ROOT, model_dir) for name, model_dir in T2U_MODELS.items()}
        outputs["ulm"] = compute_continuations(ROOT)
        outputs["resumed_curves"] = compute_resumed_curves(ROOT)
        outputs["audio_fingerprints"] = compute_audio_fingerprints(ROOT)
        (ROOT / "variant_outputs.json").write_text(json.dumps(outputs))
        mels = {name: compute_mel(ROOT, model_dir) for name, model_dir in U2S_MODELS.items()}
        save_file(mels, ROOT / "mels.safetensors")
        for name in ("variant_outputs.json", "mels.safetensors"):
            archive.add(ROOT / name, name)
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    main(sys.argv[1])
