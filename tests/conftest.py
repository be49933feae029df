"""Shared fixtures: a tiny random encoder, a corpus of sine tones, and experiments trained on them."""

import contextlib
import io
import itertools
import json
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import soxr
from rapidfuzz.distance import Levenshtein

from istp_cli.utils.hub import limit_hub_timeout

pytest_plugins = ["tests.fixtures.browser", "tests.fixtures.comparison"]

limit_hub_timeout()

TINY_CONFIG = """
rounds: 1
encoder: {layer: 2, precision: fp32}
s2u: {width: 32, layers: 1, train: {epochs: 20, batch_seconds: 6, learning_rate: 1e-2, precision: fp32}}
fsq: {levels: [4, 4, 4], decoder: {width: 32, layers: 1}}
t2u:
  kind: ctc
  ctc: {width: 32, layers: 1, slots: 5}
  bart: {width: 32, layers: 1, max_length: 128}
  train: {epochs: 30, batch_seconds: 6, learning_rate: 1e-2, precision: fp32}
prosody: {network: {width: 16, layers: 1}, train: {max_steps: 5}}
# The PER of four validation sentences is mostly noise.
guards: {max_content_loss: 100}
eval:
  content: {width: 32, steps: 60}
  prosody: {width: 16, steps: 10}
  speaker: {width: 16, steps: 10}
  perturbed_seconds: 3
  kmeans: 20
u2s:
  mel: {sample_rate: 16000, fft_size: 512, hop: 256, bins: 40}
  units: {width: 32, layers: 1}
  durations: {width: 48, layers: 1}
  flow: {width: 16, layers: 1, heads: 2}
  train: {epochs: 40, batch_seconds: 6, learning_rate: 1e-2, precision: fp32}
synthesis: {steps: 2, guidance: 0, temperature: 0.1, precision: fp32}
"""
# The two phone indices of each word. Phone i is a sine tone at 300 + 650 * i Hz.
TONE_LEXICON = {"see": (0, 1), "do": (2, 3), "may": (4, 5), "你": (6, 7), "好": (8, 9)}
UNKNOWN_WORD = "x"
# The tiny U2S depends on the CPU's rounding, and may delete or insert a phone at a sentence boundary.
# This bound allows one such error in three words, so test sentences need at least three.
MAX_PHONE_ERROR_RATE = 0.25


def save_encoder(model_dir, family="Wav2Vec2", seed=0, **config_overrides):
    """Save a tiny, randomly initialized encoder of `family` to `model_dir`, and return it."""
    import torch
    import transformers

    settings = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
        "conv_dim": [32] * 7,
        "num_conv_pos_embeddings": 8,
        "num_conv_pos_embedding_groups": 2,
    }
    torch.manual_seed(seed)
    model = getattr(transformers, f"{family}Model")(
        getattr(transformers, f"{family}Config")(**settings | config_overrides)
    )
    with torch.no_grad():
        for weight in model.parameters():
            if weight.ndim == 1:
                weight += 0.1 * torch.randn_like(weight)
    model.save_pretrained(model_dir)
    return model.eval()


def synthesize_tones(words, rng, tempo=1.0):
    """Return 16 kHz samples with one noisy tone per phone of `words`. `rng` draws the durations and the noise."""
    phones = [phone for word in words for phone in TONE_LEXICON[word]]
    lengths = (rng.integers(2200, 3000, len(phones)) / tempo).astype(int)
    # Multiples of the frame rate have the same phase in every frame, which a random encoder requires.
    frequencies_hz = np.repeat(300 + 650 * np.array(phones), lengths)
    tone = np.sin(2 * np.pi * frequencies_hz * np.arange(len(frequencies_hz)) / 16000)
    return (0.3 * tone + 0.01 * rng.normal(size=len(frequencies_hz))).astype("f")


def decode_phones(samples):
    """Return the phone index of each tone in 16 kHz `samples`. A tone under 60 ms is a transition, and is ignored."""
    frames = np.lib.stride_tricks.sliding_window_view(samples, 512)[::160]
    spectra = np.abs(np.fft.rfft(frames * np.hanning(512)))
    active_spectra = spectra[spectra.max(axis=1) > 0.03 * spectra.max()]
    frame_phones = np.round((active_spectra.argmax(axis=1) * 16000 / 512 - 300) / 650).astype(int).tolist()
    sustained_phones = [phone for phone, run in itertools.groupby(frame_phones) if len(list(run)) >= 6]
    return [phone for phone, _ in itertools.groupby(sustained_phones)]


def decode_words(samples):
    """Return the words in `samples`. A word needs both of its phones in order; any other phone is UNKNOWN_WORD."""
    word_by_phones = {phones: word for word, phones in TONE_LEXICON.items()}
    phones = decode_phones(samples)
    words = []
    while phones:
        word = word_by_phones.get(tuple(phones[:2]))
        words.append(word or UNKNOWN_WORD)
        del phones[: 2 if word else 1]
    return words


def compute_phone_error_rate(phones, text):
    """Return the edit distance between `phones` and the phones of `text`, divided by the length of the latter."""
    expected_phones = [phone for word in text.split() for phone in TONE_LEXICON[word]]
    return Levenshtein.distance(phones, expected_phones) / len(expected_phones)


def assert_audio_matches_text(samples, text):
    """Assert that the phones decoded from `samples` are within MAX_PHONE_ERROR_RATE of those of `text`."""
    phones = decode_phones(samples)
    error_rate = compute_phone_error_rate(phones, text)
    assert error_rate <= MAX_PHONE_ERROR_RATE, f"the phones {phones} have an error rate of {error_rate:.2f} on {text!r}"


def assert_api_matches_stored_units(experiment, round_name, audio_path):
    """Check the API against the stored units of one test utterance, exactly.

    Stored features are compressed, which can flip a frame's unit. So the features are compared within the
    compression error, and each path's units with what the model gives for that path's features.
    """
    from istp_cli import load_tokenizer
    from istp_cli.inference.s2u import SpeechToUnit
    from istp_cli.kaldi.scp import ScpTable

    model_dir = experiment.exp_dir / round_name
    key = audio_path.stem
    (features_scp,) = experiment.root.glob("dump/*/test/feats.scp")
    stored_features = ScpTable(features_scp).read_matrix(key)
    s2u = SpeechToUnit(model_dir)
    (features,) = s2u.encoder.encode([soundfile.read(audio_path, dtype="float32")[0]])
    np.testing.assert_allclose(stored_features, features, rtol=0, atol=1e-3 * np.abs(features).max())
    units, units_from_stored_features = s2u.tokenize_features([features, stored_features])
    assert load_tokenizer(model_dir).encode(audio_path) == units.tolist()
    assert ScpTable(model_dir / "test/units.scp").read_units(key).tolist() == units_from_stored_features.tolist()


def write_recording(path, words, tempo=1.0, sample_rate=16000):
    """Write `words` to `path`, padded with silence, without which the VAD classifies steady tones as noise."""
    samples = np.pad(synthesize_tones(words.split(), np.random.default_rng(0), tempo), 320 * 2)
    soundfile.write(path, soxr.resample(samples, 16000, sample_rate), sample_rate)
    return path


def write_corpus(data_dir, sentence_count, speakers, seed, tempo=1.0, texts=None):
    """Write a data directory of random word sequences, or one that cycles through `texts`."""
    rng = np.random.default_rng(seed)
    tables = {"wav.scp": "", "text": "", "utt2spk": ""}
    (data_dir / "wav").mkdir(parents=True)
    for index in range(sentence_count):
        if texts:
            words = texts[index % len(texts)].split()
        else:
            words = rng.choice(["你", "好"] if index % 4 == 3 else ["see", "do", "may"], rng.integers(1, 6))
        for speaker in speakers:
            key = f"{speaker}-{index:03d}"
            soundfile.write(data_dir / "wav" / f"{key}.wav", synthesize_tones(words, rng, tempo), 16000)
            for name, value in zip(tables, (data_dir / "wav" / f"{key}.wav", " ".join(words), speaker), strict=True):
                tables[name] += f"{key} {value}\n"
    for name, content in tables.items():
        (data_dir / name).write_text(content, encoding="utf-8")
    return data_dir


def run_istp(*arguments, expect_failure=False):
    """Run the CLI's entry point in this process, which imports torch only once, and return its stdout and stderr."""
    from istp_cli.commands.main import main

    stdout = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
    stderr = io.StringIO()
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        patch.setattr(sys, "argv", ["istp", *map(str, arguments)])
        patch.setattr(logging.getLogger("istp_cli"), "handlers", [])
        with pytest.raises(SystemExit) as exit_info:
            main()
    stdout.flush()
    exit_code = exit_info.value.code
    message = stderr.getvalue() + (exit_code if isinstance(exit_code, str) else "")
    assert bool(exit_code) == expect_failure, message
    return SimpleNamespace(stdout=stdout.buffer.getvalue().decode(), stderr=message)


class ExperimentRunner:
    """Runs commands on the experiment in `root`/exp: `runner("extract", "--round", 0)`."""

    def __init__(self, root):
        self.root = root
        self.exp_dir = root / "exp"

    def __call__(self, command, *arguments, expect_failure=False):
        return run_istp(command, "--exp-dir", self.exp_dir, *arguments, expect_failure=expect_failure)

    def copy(self, parent_dir):
        """Copy the experiment and its dumps into `parent_dir`, and return a runner for the copy."""
        runner = ExperimentRunner(Path(shutil.copytree(self.root, parent_dir / "copy")))
        runner("configure", "--dump-dir", runner.root / "dump")
        return runner

    def prepare_data(self):
        self("g2p")
        self("dump-features")

    def run_round(self, round_index):
        self("train-s2u-ctc" if round_index else "train-s2u-fsq", "--round", round_index)
        for command in ("extract", "dedup", "train-t2u", "decode-t2u"):
            self(command, "--round", round_index)


@pytest.fixture(scope="session")
def run_cli():
    """The function `run_istp`."""
    return run_istp


@pytest.fixture(scope="session")
def data_factory():
    """The functions that create test encoders, corpora and audio."""
    return SimpleNamespace(
        save_encoder=save_encoder,
        write_corpus=write_corpus,
        synthesize_tones=synthesize_tones,
        write_recording=write_recording,
    )


@pytest.fixture(scope="session")
def encoder_dir(tmp_path_factory):
    """The directory of a tiny wav2vec 2.0 encoder."""
    model_dir = tmp_path_factory.mktemp("encoder")
    save_encoder(model_dir)
    return model_dir


@pytest.fixture(scope="session")
def corpora(tmp_path_factory):
    """The train, valid and test data directories, under a path with spaces, brackets and Han characters."""
    root = tmp_path_factory.mktemp("corpora") / "语音 data (1) [a]"
    sizes = {"train": (32, "ab"), "valid": (4, "c"), "test": (8, "de")}
    return {name: write_corpus(root / name, *size, seed) for seed, (name, size) in enumerate(sizes.items())}


@pytest.fixture(scope="session")
def create_experiment(tmp_path_factory, encoder_dir, corpora):
    """A function that configures a new experiment from TINY_CONFIG, overrides and optional data directories."""

    def configure_experiment(*overrides, **data_dirs):
        runner = ExperimentRunner(tmp_path_factory.mktemp("experiment") / "实验 (a, b) [c]")
        runner.root.mkdir()
        (runner.root / "tiny.yaml").write_text(TINY_CONFIG)
        options = [argument for name, path in (corpora | data_dirs).items() for argument in (f"--{name}-set", path)]
        options += ["--config", runner.root / "tiny.yaml", "--dump-dir", runner.root / "dump"]
        runner("configure", *options, f"encoder.name={encoder_dir}", *overrides)
        return runner

    return configure_experiment


@pytest.fixture(scope="session")
def trained_experiment(create_experiment):
    """An experiment with rounds 0 and 1 trained. Read-only."""
    runner = create_experiment()
    runner.prepare_data()
    runner.run_round(0)
    runner.run_round(1)
    return runner


@pytest.fixture
def experiment_runner(trained_experiment, tmp_path):
    """A writable copy of `trained_experiment`."""
    return trained_experiment.copy(tmp_path)


@pytest.fixture(scope="session")
def evaluated_experiment(trained_experiment, tmp_path_factory):
    """`trained_experiment` after stage 6, with the JSON output in `results`. Read-only."""
    runner = trained_experiment.copy(tmp_path_factory.mktemp("evaluated"))
    runner.results = json.loads(runner("eval", "--json").stdout)
    return runner


@pytest.fixture(scope="session")
def u2s_experiment(evaluated_experiment, tmp_path_factory):
    """`evaluated_experiment` with a U2S for both rounds, and a reference recording in `reference`. Read-only."""
    runner = evaluated_experiment.copy(tmp_path_factory.mktemp("u2s"))
    for round_index in (0, 1):
        runner("train-u2s", "--round", round_index)
    runner.reference = write_recording(runner.root / "my voice.flac", "see do may 你 好")
    return runner


@pytest.fixture(scope="session")
def mock_scorers():
    """A context manager that replaces the pretrained scorers with ones that decode the tones."""

    def transcribe_batch(waveforms, _language):
        return [" ".join(decode_words(waveform)) for waveform in waveforms]

    @contextlib.contextmanager
    def patch_scorers():
        from istp_cli.evaluation.scorers import runner

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(runner, "load_recognizer", lambda *_: transcribe_batch)
            patch.setattr(runner, "load_speaker_embedder", lambda _: lambda samples: np.array([0.1, samples.std()]))
            patch.setattr(runner, "load_mos_predictor", lambda _: lambda samples: len(samples) / 16000)
            yield

    return patch_scorers


@pytest.fixture(scope="session")
def generation_experiment(u2s_experiment, mock_scorers, tmp_path_factory):
    """`u2s_experiment` after stages 8 and 9, with `scores`. The list's reference has half the tempo of its sources."""
    runner = u2s_experiment.copy(tmp_path_factory.mktemp("generation"))
    rows = ""
    list_dir = runner.root / "seed list"
    list_dir.mkdir()
    write_recording(list_dir / "slow.wav", "see do may 你 好", tempo=0.65)
    for index, words in enumerate(["see do may", "may see", "do may do see", "你 好 你"]):
        write_recording(list_dir / f"{index}.wav", words, tempo=1.3, sample_rate=22050)
        # Scoring counts a tag's name as a word, so only the Mandarin row has one.
        rows += f"../{index}|see do may 你好|slow.wav|{words}{' <script>' * (index == 3)}|{index}.wav\n"
    (list_dir / "meta.lst").write_text(rows, encoding="utf-8")
    runner("configure", f"generation.lists={list_dir / 'meta.lst'}", "generation.rounds=[0, 1]")
    for round_index, command in itertools.product((0, 1), ("synthesize", "convert")):
        runner(command, "--round", round_index)
    with mock_scorers():
        runner.scores = json.loads(run_istp("eval", "generation", "--exp-dir", runner.exp_dir, "--json").stdout)
    return runner


@pytest.fixture(scope="session")
def read_tensorboard_scalars():
    """A function that returns each tag's (step, value) pairs in a log directory, using TensorBoard's reader."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    def read_scalars(log_dir):
        events = EventAccumulator(str(log_dir)).Reload()
        return {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}

    return read_scalars


@pytest.fixture
def espnet_python(request, monkeypatch):
    """The interpreter of ESPnet's environment, which the first use installs."""
    setup_command = [request.config.rootpath / "utils/setup.sh", "--espnet"]
    python = os.environ.get("ISTP_ESPNET_PYTHON") or subprocess.check_output(setup_command, text=True).strip()
    monkeypatch.setenv("ISTP_ESPNET_PYTHON", python)
    return python
