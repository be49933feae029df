"""Audio files to units as whole commands, start-up included: `istp extract` against each peer at its best settings.

    python benchmarks/whole_command.py DATA_DIR MODEL [--utterances N] [--rows REGEX] [--peer-dir DIR]

MODEL is a tokenizer on a Whisper encoder, with a T2U. The peers of the same encoder run MODEL's head, so their units
are scored: by UED against istp's fp32 units, and by agreement WER with the T2U. The HuBERT and S3Tokenizer networks
have no trained tokenizer here, and are only timed. With a GPU, the peers are transformers' padded bf16 batches.
"""

import argparse
import importlib.util
import random
import re
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import torch

import peer_command
import peer_models
import sizes
from istp_cli.inference.t2u import TextToUnit
from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.data_dir import DataDir
from istp_cli.kaldi.table_reader import read_units
from istp_cli.metrics.agreement import compute_error_rate
from istp_cli.models.nn.device import get_default_device, has_fast_bf16
from istp_cli.utils.frames import SAMPLE_RATE
from istp_cli.utils.units import dedup_units

SHORT_FILE_SECONDS = 3
MAX_UTTERANCE_SECONDS = 30
NUM_STARTUP_REPEATS = 5
REFERENCE_NAME = "istp extract --precision fp32"

UnitTable = Mapping[str, np.ndarray]


class Peer(NamedTuple):
    """One configuration of `peer_command.py`."""

    name: str
    library: str
    convert_fn: Callable[[Path, Path], None]
    """Takes the tokenizer and the directory to write."""
    options: str
    required_modules: tuple[str, ...] = ()
    has_same_units: bool = True


def list_peers(device: torch.device) -> list[Peer]:
    """Return the peers that run on `device`."""

    def make_transformers_peer(name: str, options: str) -> Peer:
        return Peer(f"transformers, {name}", "transformers", peer_models.convert_for_transformers, options)

    if device.type == "cuda":
        return [
            make_transformers_peer("bf16, padded batches", "--precision bf16 --batched"),
            make_transformers_peer("bf16, batches padded to 30 s", "--precision bf16 --batched --padding 30s"),
        ]
    onnx_modules = ("onnx", "onnxruntime")
    peers = [
        Peer(f"ONNX Runtime, {precision}", "onnxruntime", peer_models.convert_for_onnx_runtime, options, onnx_modules)
        for precision, options in (("int8", "--precision int8"), ("fp32", "--precision fp32"))
    ]
    peers += [
        Peer(name, "ctranslate2", peer_models.convert_for_ctranslate2, options, ("ctranslate2", *onnx_modules))
        for name, options in (
            ("CTranslate2, int8", "--precision int8"),
            ("CTranslate2, int8, padded to 30 s", "--precision int8 --padding 30s"),
        )
    ]
    precisions = ("int8", "bf16", "fp32") if has_fast_bf16(device) else ("int8", "fp32")
    peers += [make_transformers_peer(precision, f"--precision {precision}") for precision in precisions]
    peers.append(make_transformers_peer("fp32, padded to 30 s", "--padding 30s"))
    for name, library, convert_fn, modules in (
        ("HuBERT-base, ONNX Runtime", "onnxruntime", peer_models.convert_hubert_for_onnx_runtime, onnx_modules),
        ("HuBERT-base, transformers", "transformers-hubert", peer_models.convert_hubert_for_transformers, ()),
        (
            "S3Tokenizer v2, ONNX Runtime",
            "onnxruntime",
            peer_models.convert_s3tokenizer_for_onnx_runtime,
            ("s3tokenizer", *onnx_modules),
        ),
        ("S3Tokenizer v2, torch", "s3tokenizer", peer_models.convert_s3tokenizer_for_torch, ("s3tokenizer",)),
    ):
        peers += [
            Peer(f"{name}, {precision}", library, convert_fn, f"--precision {precision}", modules, has_same_units=False)
            for precision in ("int8", "fp32")
        ]
    return peers


def prepare_peer_model(peer: Peer, model: Path, peer_dir: Path) -> Path:
    """Return the directory of `peer`'s conversion of `model` in `peer_dir`, and create it if it is missing."""
    model_dir = peer_dir / peer.convert_fn.__name__
    if not model_dir.exists():
        partial_dir = Path(tempfile.mkdtemp(dir=peer_dir))
        peer.convert_fn(model, partial_dir)
        partial_dir.rename(model_dir)
    return model_dir


def write_flac_table(waveforms: Mapping[str, np.ndarray], output_dir: Path) -> Path:
    """Write `waveforms` by key as FLAC files in the new directory `output_dir`, and return their wav.scp."""
    output_dir.mkdir()
    paths = {key: output_dir / f"{index}.flac" for index, key in enumerate(sorted(waveforms))}
    for key, path in paths.items():
        soundfile.write(path, waveforms[key], SAMPLE_RATE)
    (output_dir / "wav.scp").write_text("".join(f"{key} {path}\n" for key, path in paths.items()))
    return output_dir / "wav.scp"


def get_languages(corpus: DataDir) -> Mapping[str, str]:
    """Return the language of each utterance of `corpus`. Without a utt2lang, all have the same one."""
    return corpus.utt2lang or dict.fromkeys(corpus.utt2spk, "all")


def sample_waveforms(corpus: DataDir, count: int) -> dict[str, np.ndarray]:
    """Return a seeded sample of up to `count` waveforms of `corpus` by key, divided equally among its languages."""
    utt2lang = get_languages(corpus)
    languages = sorted(set(utt2lang.values()))
    sampled_keys = []
    for language in languages:
        keys = sorted(key for key in corpus.utt2spk if utt2lang[key] == language)
        sampled_keys += random.Random(0).sample(keys, min(len(keys), count // len(languages)))
    return {
        utterance.key: samples
        for utterance, samples in read_audio(corpus.subset(sampled_keys).utterances)
        if len(samples) <= MAX_UTTERANCE_SECONDS * SAMPLE_RATE
    }


def format_error_rates(references: UnitTable, hypotheses: UnitTable, languages: Mapping[str, str]) -> str:
    """Return the error rate of `hypotheses` against `references` for each language in `languages`, by key."""
    rates = []
    for language in sorted(set(languages.values())):
        keys = [key for key in languages if languages[key] == language]
        rates.append(compute_error_rate([references[key] for key in keys], [hypotheses[key] for key in keys]))
    return " / ".join(f"{rate:.1f}" for rate in rates)


def build_commands(model: Path, row_pattern: str, peer_dir: Path) -> dict[str, tuple[list[object], bool]]:
    """Return by row name: a command that takes a wav.scp and an output, and whether it has the units of `model`."""
    istp_command = [sizes.ISTP, "extract", "--model", model]
    commands = {"istp extract": (istp_command, True), REFERENCE_NAME: ([*istp_command, "--precision", "fp32"], True)}
    for peer in list_peers(get_default_device()):
        if not re.search(row_pattern, peer.name):
            continue
        if missing_modules := [name for name in peer.required_modules if not importlib.util.find_spec(name)]:
            print(f"Skipped {peer.name}: {missing_modules[0]} is not installed.")
            continue
        model_dir = prepare_peer_model(peer, model, peer_dir)
        command = [sys.executable, peer_command.__file__, *peer.options.split(), peer.library, model_dir]
        commands[peer.name] = command, peer.has_same_units
    return commands


def print_startup_times(model: Path, short_table: Path) -> None:
    """Print the median times of `istp extract` with `model` on `short_table`, and of a bare import of torch."""
    commands = [
        (sizes.ISTP, "extract", "--model", model, short_table, "ark,t:-"),
        (sys.executable, "-c", "import torch"),
    ]
    seconds = [
        [sizes.measure_command(*command).wall_seconds for command in commands] for _ in range(NUM_STARTUP_REPEATS)
    ]
    istp_seconds, torch_seconds = np.median(seconds, axis=0)
    print(
        f"\nOne {SHORT_FILE_SECONDS} s file: istp extract {istp_seconds:.2f} s; `import torch` {torch_seconds:.2f} s."
    )


def run_comparison(arguments: argparse.Namespace, temp_dir: Path) -> None:
    """Print the table for the parsed command line `arguments`, with inputs and outputs in `temp_dir`."""
    corpus = DataDir.load(arguments.data_dir)
    if corpus.text is None:
        sys.exit(f"{arguments.data_dir} has no text file. Give a data directory with transcripts.")
    waveforms = sample_waveforms(corpus, arguments.utterances)
    languages = {key: language for key, language in get_languages(corpus).items() if key in waveforms}
    audio_seconds = sum(map(len, waveforms.values())) / SAMPLE_RATE
    table = write_flac_table(waveforms, temp_dir / "sample")
    short_samples = np.resize(next(iter(waveforms.values())), SHORT_FILE_SECONDS * SAMPLE_RATE)
    short_table = write_flac_table({"short": short_samples}, temp_dir / "short")
    t2u = TextToUnit(arguments.model)
    phones = [t2u.phonemize_text(corpus.text[key], key) for key in waveforms]
    text_units = dict(zip(waveforms, t2u.predict_units_or_raise(phones, "the transcripts"), strict=True))
    peer_dir = arguments.peer_dir or temp_dir
    peer_dir.mkdir(parents=True, exist_ok=True)
    commands = build_commands(arguments.model, arguments.rows, peer_dir)

    costs = {}
    short_seconds = {}
    units = {}
    for index, (name, (command, _)) in enumerate(commands.items()):
        # The short file comes first, so that the model's files are in the page cache for the long run.
        short_seconds[name] = sizes.measure_command(*command, short_table, temp_dir / f"short{index}.txt").wall_seconds
        output = temp_dir / f"units{index}.txt"
        costs[name] = sizes.measure_command(*command, table, output)
        units[name] = {key: dedup_units(frame_units) for key, frame_units in read_units(str(output))}
        print(f"{name}: {costs[name]}", file=sys.stderr)

    language_names = " / ".join(sorted(set(languages.values())))
    print(
        f"| {len(waveforms)} files, {audio_seconds:.0f} s | Seconds | Relative time | One {SHORT_FILE_SECONDS} s file "
        f"| Peak GiB | UED, {language_names} | Agreement WER, {language_names} |\n|---|---:|---:|---:|---:|---:|---:|"
    )
    for name, (_, has_same_units) in commands.items():
        seconds = costs[name].wall_seconds
        cells = [name, f"{seconds:.1f}", f"{seconds / costs['istp extract'].wall_seconds:.2f}"]
        cells += [f"{short_seconds[name]:.1f}", f"{costs[name].peak_gib:.1f}"]
        for pair in ((units[REFERENCE_NAME], units[name]), (units[name], text_units)):
            cells.append(format_error_rates(*pair, languages) if has_same_units else "")
        print(f"| {' | '.join(cells)} |")
    print_startup_times(arguments.model, short_table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_dir", type=Path, help="a data directory with transcripts")
    parser.add_argument("model", type=Path)
    parser.add_argument("--utterances", type=int, default=80)
    parser.add_argument("--rows", default="", metavar="REGEX", help="run only the peers whose names match")
    parser.add_argument("--peer-dir", type=Path, help="keep the peers' conversions of MODEL here, for later runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_name:
        run_comparison(arguments, Path(temp_name))


if __name__ == "__main__":
    main()
