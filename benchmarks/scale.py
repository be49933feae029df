"""CPU time and peak memory of each command of stages 1 to 6, on training sets of several sizes.

    python benchmarks/scale.py DATA_DIR [--utterances 2400 24000] [--seconds 9.5] [--raw-features]
    python benchmarks/scale.py DATA_DIR --jobs 1000 --utterances 2400 5000000 --seconds 0.3

The default sizes are `mini`'s and ten times that. The utterances are segments of DATA_DIR's first recordings, with
random words from its text. The encoder is tiny and untrained, and training has a step limit, so the measured work is
that which grows with the corpus. The scores are meaningless. With --raw-features, reshaped audio samples replace the
encoder's features, which saves an hour on millions of utterances.

With --jobs N, it measures three of the N jobs of each sharded command: the first, which builds any missing index and
the shard plan; a middle one; and the last, which merges. The other jobs' shards repeat one entry. The models are
trained at the first size, and copied for the others.
"""

import argparse
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.data_dir import DataDir
from istp_cli.kaldi.tables import write_table
from istp_cli.utils.frames import SAMPLE_RATE
from sizes import ISTP, CommandCost, measure_command

NUM_HELD_OUT_UTTERANCES = 20
UTTERANCES_PER_RECORDING = 100
CONFIG = """
rounds: 1
encoder: {layer: 1, precision: fp32}
s2u: {width: 32, layers: 1, train: {max_steps: 20, batch_seconds: 40, max_left_out: 100}}
fsq: {decoder: {width: 32, layers: 1}}
t2u: {kind: ctc, max_units: 100, ctc: {width: 32, layers: 1, slots: 6}, train: {max_steps: 20, max_left_out: 100}}
guards: {targets: false, max_content_per: 1000000}
eval: {probe_hours: 0.2, content: {steps: 10}, prosody: {steps: 10}, speaker: {steps: 10},
  perturbed_seconds: 10, kmeans: 20}
"""
# The istp entry point, with the encoder replaced by a reshape of the samples.
RAW_FEATURES_SCRIPT = """
from unittest.mock import patch
from istp_cli.commands.main import main
from istp_cli.kaldi.audio import read_audio
from istp_cli.utils.frames import count_encoder_frames

def reshape_samples(config, utterances):
    return (samples[: 32 * count_encoder_frames(len(samples))].reshape(-1, 32) for _, samples in read_audio(utterances))

with patch("istp_cli.steps.prepare.dump_features._compute_features", reshape_samples):
    main()
"""
# The istp entry point. It writes the shards of jobs 4 and later, with a copy of an entry of job 2 or 3 for every key.
FILL_SHARDS_SCRIPT = """
from pathlib import Path
from unittest.mock import patch
from istp_cli.commands.main import main
from istp_cli.kaldi.tables import read_rows
from istp_cli.pipeline.sharding import Job, ShardSet

write_shards = ShardSet.write_shards

def fill_shards(shards, write_fn, job, label, **options):
    if len(shards.names) < 4:
        return
    (_, _, first), (_, key, second), *_ = read_rows(shards.ark_paths[1].with_suffix(".scp"))
    start, end = (int(location.rpartition(":")[2]) for location in (first, second))
    value = shards.ark_paths[1].read_bytes()[start : end - len(key) - 1]

    def write_copies(keys, specifier):
        ark_path, scp_path = specifier.partition(":")[2].split(",")
        ark = bytearray()
        lines = []
        for key in keys:
            # To save disk space, a shard's keys share one matrix.
            if not ark or len(value) < 256:
                ark += key.encode() + b" " + value
            lines.append(f"{key} {ark_path}:{len(ark) - len(value)}\\n")
        Path(ark_path).write_bytes(ark)
        Path(scp_path).write_text("".join(lines))
        return {"utterances": len(keys)}

    for number in range(4, job.total + 1):
        write_shards(shards, write_copies, Job(number, job.total), label)

with patch.object(ShardSet, "write_shards", fill_shards):
    main()
"""
# Arguments: a trained experiment, the experiment that gets its model, and s2u or t2u.
COPY_MODEL_SCRIPT = """
import shutil, sys
from pathlib import Path
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.step import run_step

source_dir, exp_dir, component = sys.argv[1:]
step = getattr(Experiment(Path(exp_dir)).graph, f"get_{component}_step")(0)

def copy_model():
    for path in step.outputs:
        shutil.copy(Path(source_dir, "round0", component, path.name), path)

run_step(step, copy_model)
"""
EXPERIMENT_COMMANDS = (
    "g2p",
    "dump-features",
    "train-s2u-fsq",
    "extract --round 0",
    "dedup --round 0",
    "train-t2u --round 0",
    "decode-t2u --round 0",
    "train-s2u-ctc --round 1",
    "eval --round 0",
)


def save_tiny_encoder(model_dir: Path) -> None:
    """Save an untrained one-layer wav2vec 2.0 model to `model_dir`."""
    import transformers

    config = transformers.Wav2Vec2Config(
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=1,
        conv_dim=[16, 32],
        conv_kernel=[80, 5],
        conv_stride=[80, 4],
        num_conv_pos_embeddings=8,
    )
    transformers.Wav2Vec2Model(config).save_pretrained(model_dir)


def write_data_dir(data_dir: Path, num_utterances: int, mean_seconds: float, wav_path: Path, words: list[str]) -> None:
    """Write a data directory of random segments with random transcripts.

    Args:
        data_dir: The output directory. Its name prefixes the keys.
        num_utterances: The number of segments.
        mean_seconds: Their mean duration.
        wav_path: The audio. Each recording is a separate symlink to it, and is also one speaker.
        words: The transcripts' vocabulary.
    """
    rng = random.Random(num_utterances)
    utt2spk = {}
    for index in range(num_utterances):
        recording_id = f"{data_dir.name}{index // UTTERANCES_PER_RECORDING:06d}"
        utt2spk[f"{recording_id}-{index:08d}"] = recording_id
    wav_scp = {recording_id: wav_path.with_stem(recording_id) for recording_id in dict.fromkeys(utt2spk.values())}
    for link_path in wav_scp.values():
        link_path.symlink_to(wav_path.name)
    spans = {key: (rng.uniform(0, 10), mean_seconds * rng.uniform(0.6, 1.4)) for key in utt2spk}
    write_table(data_dir / "wav.scp", wav_scp)
    write_table(
        data_dir / "segments",
        {key: f"{utt2spk[key]} {start:.2f} {start + seconds:.2f}" for key, (start, seconds) in spans.items()},
    )
    write_table(
        data_dir / "text",
        {key: " ".join(rng.choices(words, k=round(2 * seconds) or 1)) for key, (_, seconds) in spans.items()},
    )
    write_table(data_dir / "utt2spk", utt2spk)


def configure_experiment(root: Path, train_dir: Path, exp_dir: Path) -> CommandCost:
    """Create the experiment `exp_dir` on `train_dir`, with the config and the held-out sets under `root`."""
    options = ["--train-set", train_dir, "--valid-set", root / "valid", "--test-set", root / "test"]
    options += ["--config", root / "tiny.yaml", "--dump-dir", exp_dir / "dump", f"encoder.name={root}/encoder"]
    return measure_command(ISTP, "configure", *options, "--exp-dir", exp_dir)


def measure_jobs(label: str, arguments: list[object], job_count: int) -> Iterator[tuple[str, CommandCost]]:
    """Yield the cost of the first, a middle and the last of `job_count` jobs of `istp arguments`, named `label`."""
    yield f"{label}, first job", measure_command(ISTP, *arguments, "--job", f"2/{job_count}")
    yield f"{label}, middle job", measure_command(ISTP, *arguments, "--job", f"3/{job_count}")
    measure_command(sys.executable, "-c", FILL_SHARDS_SCRIPT, *arguments, "--job", f"1/{job_count}")
    yield f"{label}, last job", measure_command(ISTP, *arguments, "--job", f"1/{job_count}")


def measure_sharded_stages(
    root: Path, num_utterances: int, job_count: int, model_exp_dir: Path
) -> Iterator[tuple[str, CommandCost]]:
    """Like `measure_stages`, for `job_count` jobs. The models are those of the experiment `model_exp_dir`."""
    exp_dir = root / f"exp{num_utterances}"
    train_dir = root / f"train{num_utterances}"

    def measure_step(command: str, *options: object) -> Iterator[tuple[str, CommandCost]]:
        return measure_jobs(command, [command, *options, "--exp-dir", exp_dir], job_count)

    def prepare_model(command: str, component: str) -> None:
        if exp_dir == model_exp_dir:
            measure_command(ISTP, command, "--round", 0, "--exp-dir", exp_dir)
        else:
            measure_command(sys.executable, "-c", COPY_MODEL_SCRIPT, model_exp_dir, exp_dir, component)

    yield "configure", configure_experiment(root, train_dir, exp_dir)
    yield "g2p", measure_command(ISTP, "g2p", "--exp-dir", exp_dir)
    yield from measure_step("dump-features")
    prepare_model("train-s2u-fsq", "s2u")
    yield from measure_step("extract", "--round", 0)
    yield "dedup", measure_command(ISTP, "dedup", "--round", 0, "--exp-dir", exp_dir)
    prepare_model("train-t2u", "t2u")
    yield from measure_step("decode-t2u", "--round", 0)
    yield from measure_step("dump-mels")
    yield from measure_step("align", "--round", 0)
    for label, source, output_name in (
        ("extract DATA_DIR OUT", train_dir, "units.txt"),
        ("dump-features DATA_DIR OUT_DIR", train_dir, "features"),
        ("decode-t2u TEXT OUT", train_dir / "text", "pseudo.txt"),
    ):
        arguments = [label.split()[0], source, exp_dir / output_name, "--round", 0, "--exp-dir", exp_dir]
        yield from measure_jobs(label, arguments, job_count)


def measure_stages(root: Path, num_utterances: int, use_raw_features: bool) -> Iterator[tuple[str, CommandCost]]:
    """Run each command on the training set of `num_utterances` under `root`, and yield its label and cost."""
    exp_dir = root / f"exp{num_utterances}"
    train_dir = root / f"train{num_utterances}"
    yield "validate", measure_command(ISTP, "validate", train_dir)
    yield "configure", configure_experiment(root, train_dir, exp_dir)
    for command in EXPERIMENT_COMMANDS:
        is_raw = use_raw_features and command == "dump-features"
        program = [sys.executable, "-c", RAW_FEATURES_SCRIPT] if is_raw else [str(ISTP)]
        yield command, measure_command(*program, *command.split(), "--exp-dir", exp_dir)
    features_scp = next(exp_dir.glob(f"dump/*/{train_dir.name}/feats.scp"))
    yield "train-kmeans", measure_command(ISTP, "train-kmeans", features_scp, exp_dir / "kmeans", "--clusters", 100)
    unit_table = f"scp:{exp_dir}/round0/{train_dir.name}/dedup.scp"
    utt2dur_path = features_scp.with_name("utt2dur")
    yield "eval bitrate", measure_command(ISTP, "eval", "bitrate", unit_table, "--utt2dur", utt2dur_path)
    yield "train-ulm", measure_command(ISTP, "train-ulm", unit_table, exp_dir / "ulm", "ulm.train.max_steps=10")
    yield "pack", measure_command(ISTP, "pack", exp_dir / "packed", "--round", 0, "--exp-dir", exp_dir)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--utterances", type=int, nargs="+", default=[2400, 24000])
    parser.add_argument("--seconds", type=float, default=9.5)
    parser.add_argument("--raw-features", action="store_true")
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    corpus = DataDir.load(arguments.data_dir)
    train_sizes = arguments.utterances
    words = [word for text in (corpus.text or {}).values() for word in text.split() if word.isascii() and len(word) < 5]
    speech = np.concatenate([samples for _, samples in read_audio(corpus.utterances[:10])])
    speech = np.resize(speech, round(SAMPLE_RATE * (11 + 1.4 * arguments.seconds)))
    with tempfile.TemporaryDirectory() as temp_name:
        root = Path(temp_name)
        train_wav = root / "train.wav"
        held_out_wav = root / "held_out.wav"
        soundfile.write(train_wav, speech, SAMPLE_RATE)
        # Time-reversed, since the leakage check rejects held-out audio that is also in the training set.
        soundfile.write(held_out_wav, speech[::-1], SAMPLE_RATE)
        save_tiny_encoder(root / "encoder")
        (root / "tiny.yaml").write_text(CONFIG)
        for name in ("valid", "test"):
            write_data_dir(root / name, NUM_HELD_OUT_UTTERANCES, arguments.seconds, held_out_wav, words)
        for size in train_sizes:
            write_data_dir(root / f"train{size}", size, arguments.seconds, train_wav, words)
        headers = (f"{size:,} utterances, CPU s | GiB" for size in train_sizes)
        print(f"| Command | {' | '.join(headers)} |\n|---|{'---:|---:|' * len(train_sizes)}")
        columns = [
            measure_sharded_stages(root, size, arguments.jobs, root / f"exp{train_sizes[0]}")
            if arguments.jobs
            else measure_stages(root, size, arguments.raw_features)
            for size in train_sizes
        ]
        for row in zip(*columns, strict=True):
            label, _ = row[0]
            cells = (f"{cost.cpu_seconds:.1f} | {cost.peak_gib:.2f}" for _, cost in row)
            print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
