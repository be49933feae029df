"""Audio to units. Each implementation reads audio, runs the encoder up to one layer and istp's head, and writes an ark.

The peers process one utterance at a time, since padding changes wav2vec 2.0's output. "Parallel" runs one utterance on
each core, as `--nj` would. On a GPU, one peer also uses padded batches of similar length, which shows the resulting
error. transformers pads Whisper's input to 30 s, so it does more work and computes different features.
"""

import os
import random
import timeit
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import espnet_peer
from harness import Benchmark, Implementation, Workload
from istp_cli.config import EncoderConfig
from istp_cli.inference.s2u import SpeechToUnit
from istp_cli.kaldi.audio import read_audio, read_durations
from istp_cli.kaldi.data_dir import DataDir
from istp_cli.kaldi.scp import ScpTable
from istp_cli.kaldi.table_reader import read_units
from istp_cli.kaldi.table_writer import write_units
from istp_cli.kaldi.utterance import Utterance
from istp_cli.models.encoder.checkpoint import EncoderCheckpoint
from istp_cli.models.encoder.encoder import normalize_frames
from istp_cli.models.nn.batch import LENGTH_MULTIPLE, PaddedBatch, batch_in_order
from istp_cli.models.nn.device import get_default_device
from istp_cli.models.nn.linear import Linear, prepack_linear
from istp_cli.models.nn.torch_internals import has_cpu_bf16_instructions
from istp_cli.models.nn.workers import map_in_parallel
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.sharding import Job
from istp_cli.steps.tokenizer.extract_files import extract_files
from istp_cli.steps.tokenizer.select_round import get_last_round
from istp_cli.utils.frames import SAMPLE_RATE, count_encoder_frames

DEVICE = get_default_device()
IS_CPU = DEVICE.type == "cpu"
# Without bf16 instructions, torch emulates bf16 so slowly that those peers would dominate the run.
INCLUDE_BF16 = not IS_CPU or has_cpu_bf16_instructions()
NUM_UTTERANCES = 24 if IS_CPU else 1000
PADDED_BATCH_SECONDS = 300
# Rows, input features and output features of wav2vec 2.0 base's widest matrix product.
MATMUL_SHAPE = (512, 768, 3072)
PARALLEL_SUFFIX = ", parallel" if IS_CPU else ""
ISTP_FP32_NAME = "istp extract --precision fp32"
AVX2_ENVIRONMENT = {"ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}

# Maps waveforms to features `(batch, frames, dim)`.
EncodeFn = Callable[[Sequence[np.ndarray]], Tensor]


def setup_istp(model_dir: Path, data_dir: Path, precision: str = "auto") -> Workload:
    """Return a workload that runs `istp extract` on `data_dir`, and returns its output's specifier."""
    s2u = SpeechToUnit(model_dir, overrides=[f"encoder.precision={precision}"])
    next(s2u.tokenize_audio([np.ones(SAMPLE_RATE, np.float32)]))
    output = _make_output_specifier(data_dir)

    def extract_units() -> str:
        extract_files(s2u, str(data_dir), output, Job())
        return output

    return extract_units


def setup_torch_peer(model_dir: Path, data_dir: Path, library: str, precision: str, is_parallel: bool) -> Workload:
    """Return a workload that tokenizes `data_dir` one utterance at a time, with the encoder of `library`."""
    tokenize_batch = load_peer_tokenizer(model_dir, library, precision)
    return _build_unbatched_workload(lambda samples: tokenize_batch([samples])[0], data_dir, is_parallel)


def setup_padded_peer(model_dir: Path, data_dir: Path, library: str) -> Workload:
    """Return a workload that tokenizes `data_dir` in padded batches, with the encoder of `library` in bf16."""
    tokenize_batch = load_peer_tokenizer(model_dir, library, "bf16")
    output = _make_output_specifier(data_dir)

    def tokenize_entries(entries: list[tuple[Utterance, np.ndarray]]) -> list[tuple[str, np.ndarray]]:
        keys = [utterance.key for utterance, _ in entries]
        return list(zip(keys, tokenize_batch([samples for _, samples in entries]), strict=True))

    def extract_units() -> str:
        utterances = DataDir.load(data_dir).utterances
        durations = read_durations(utterances)
        audio = read_audio(sorted(utterances, key=lambda utterance: durations[utterance.key]))
        batches = batch_in_order(audio, lambda entry: len(entry[1]), SAMPLE_RATE * PADDED_BATCH_SECONDS)
        batch_outputs = map_in_parallel(tokenize_entries, batches, DEVICE)
        write_units(output, sorted(entry for entries in batch_outputs for entry in entries))
        return output

    return extract_units


def setup_onnx_runtime(onnx_path: Path, data_dir: Path) -> Workload:
    """Return a workload that tokenizes `data_dir` with the exported graph at `onnx_path`."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(onnx_path, options)
    return _build_unbatched_workload(lambda samples: session.run(None, {"samples": samples})[0], data_dir, True)


def load_peer_tokenizer(
    model_dir: Path, library: str, precision: str
) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
    """Return a function from waveforms to units that runs istp's head on a peer's encoder.

    Args:
        model_dir: The tokenizer.
        library: "transformers" or "torchaudio".
        precision: "bf16" or "fp32".
    """
    s2u = SpeechToUnit(model_dir)
    config = s2u.metadata.config.encoder
    if library == "torchaudio":
        load_encoder = _load_torchaudio_wav2vec2
    else:
        load_encoder = _load_transformers_whisper if _is_whisper(config) else _load_transformers_wav2vec2
    encode_batch = load_encoder(config, torch.bfloat16 if precision == "bf16" else torch.float32)

    @torch.inference_mode()
    def tokenize_batch(waveforms: Sequence[np.ndarray]) -> list[np.ndarray]:
        features = encode_batch(waveforms).float()
        if config.frozen_config.layer_norm:
            features = normalize_frames(features)
        features = torch.nn.functional.pad(features, (0, 0, 0, -features.shape[1] % LENGTH_MULTIPLE))
        lengths = torch.tensor([count_encoder_frames(len(samples)) for samples in waveforms], device=DEVICE)
        return s2u.model.tokenize(PaddedBatch(features, lengths))

    return tokenize_batch


def save_random_subset(corpus: DataDir, max_count: int, output_dir: Path) -> DataDir:
    """Save a seeded sample of up to `max_count` utterances of `corpus` to `output_dir`, and return it."""
    subset = corpus.subset(random.Random(0).sample(list(corpus.utt2spk), min(max_count, len(corpus))))
    subset.save(output_dir)
    return subset


def build_benchmarks(experiment: Experiment, temp_dir: Path) -> Iterator[Benchmark]:
    """Yield the comparison on a sample of the first test set, and on a CPU the same with AVX2 only."""
    model_dir = experiment.get_round_dir(get_last_round(experiment))
    data_dir = temp_dir / "data"
    subset = save_random_subset(experiment.load_data_dir(experiment.test_sets[0]), NUM_UTTERANCES, data_dir)
    durations = list(read_durations(subset.utterances).values())
    inputs = {"model_dir": model_dir, "data_dir": data_dir}
    encoder_config = experiment.config.encoder
    is_wav2vec2 = not _is_whisper(encoder_config)
    reference_name = f"transformers, fp32{PARALLEL_SUFFIX}" if is_wav2vec2 else ISTP_FP32_NAME

    def build_peer(library: str, precision: str, is_parallel: bool = True) -> Implementation:
        options = inputs | {"library": library, "precision": precision, "is_parallel": is_parallel}
        return Implementation(f"{library}, {precision}{PARALLEL_SUFFIX * is_parallel}", setup_torch_peer, options)

    def read_frame_units(output: str) -> np.ndarray:
        # ESPnet's output is a feature table, which istp's head then tokenizes.
        if output.startswith("scp:"):
            table = ScpTable(output)
            features = map(table.read_matrix, sorted(table))
            return np.concatenate(list(SpeechToUnit(model_dir).tokenize_features(features)))
        return np.concatenate([units for _, units in read_units(output)])

    def compute_agreement(output: str, outputs: dict[str, str]) -> dict[str, float]:
        return {"agreement": (read_frame_units(output) == read_frame_units(outputs[reference_name])).mean()}

    quality_format = f"{{agreement:.2%}} of frames match {reference_name}"
    title = f"Audio to units: {len(durations)} utterances, {sum(durations):.0f} s"
    istp_fp32 = Implementation(ISTP_FP32_NAME, setup_istp, inputs | {"precision": "fp32"})
    transformers_fp32 = build_peer("transformers", "fp32")
    implementations = [Implementation("istp extract", setup_istp, inputs), istp_fp32, transformers_fp32]
    if INCLUDE_BF16:
        implementations.append(build_peer("transformers", "bf16"))
    else:
        print("This CPU has no bf16 instructions, so the bf16 peers are skipped.")
    if INCLUDE_BF16 and is_wav2vec2:
        implementations.append(build_peer("torchaudio", "bf16"))
    if is_wav2vec2 and (espnet_python := os.environ.get("ISTP_ESPNET_PYTHON")):
        options = {
            "data_dir": str(data_dir),
            "encoder_name": encoder_config.name,
            "layer": encoder_config.frozen_layers,
        }
        implementations.append(
            Implementation(
                "ESPnet's feature dump and labeling", espnet_peer.setup_espnet, options, python=espnet_python
            )
        )
    if not IS_CPU:
        library = "torchaudio" if is_wav2vec2 else "transformers"
        name = f"{library}, bf16, padded batches"
        implementations.append(Implementation(name, setup_padded_peer, inputs | {"library": library}))
        yield Benchmark(title, implementations, compute_agreement, quality_format)
        return
    if INCLUDE_BF16:
        implementations.append(build_peer("transformers", "bf16", is_parallel=False))
    implementations += _build_onnx_peers(model_dir, data_dir, temp_dir)
    if is_wav2vec2:
        print(f"The encoder needs {_count_encoder_gflop(encoder_config, durations):.0f} GFLOP.")
    for dtype in (torch.bfloat16, torch.float32) if INCLUDE_BF16 else (torch.float32,):
        print(f"Peak matrix multiplication throughput in {dtype}: {_measure_peak_gflops(dtype):.0f} GFLOP/s.\n")
    yield Benchmark(title, implementations, compute_agreement, quality_format)
    avx2_implementations = [replace(fp32, environment=AVX2_ENVIRONMENT) for fp32 in (istp_fp32, transformers_fp32)]
    yield Benchmark(f"{title}, AVX2 only", avx2_implementations, compute_agreement, quality_format, repeats=1)


def _make_output_specifier(data_dir: Path) -> str:
    return f"ark:{data_dir}/{uuid.uuid4().hex}.ark"


def _is_whisper(config: EncoderConfig) -> bool:
    return EncoderCheckpoint.from_config(config).config["model_type"] == "whisper"


def _load_transformers_whisper(config: EncoderConfig, dtype: torch.dtype) -> EncodeFn:
    import transformers

    encoder: Any = transformers.AutoModel.from_pretrained(config.name).encoder.eval().to(DEVICE, dtype)
    encoder.layers = encoder.layers[: config.frozen_layers]
    encoder.layer_norm = torch.nn.Identity()
    extractor = transformers.WhisperFeatureExtractor(feature_size=encoder.config.num_mel_bins)

    def encode_batch(waveforms: Sequence[np.ndarray]) -> Tensor:
        log_mels = extractor(list(waveforms), sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        hidden = encoder(log_mels.to(DEVICE, dtype)).last_hidden_state
        return hidden[:, : count_encoder_frames(max(map(len, waveforms)))]

    return encode_batch


def _load_transformers_wav2vec2(config: EncoderConfig, dtype: torch.dtype) -> EncodeFn:
    import transformers

    model = transformers.AutoModel.from_pretrained(config.name).eval().to(DEVICE, dtype)
    model.encoder.layers = model.encoder.layers[: config.frozen_layers]
    do_normalize = EncoderCheckpoint.from_config(config).normalizes_waveform
    extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=do_normalize)

    def encode_batch(waveforms: Sequence[np.ndarray]) -> Tensor:
        inputs = extractor(list(waveforms), sampling_rate=SAMPLE_RATE, return_tensors="pt").input_values
        return model(inputs.to(DEVICE, dtype)).last_hidden_state

    return encode_batch


def _load_torchaudio_wav2vec2(config: EncoderConfig, dtype: torch.dtype) -> EncodeFn:
    import transformers
    from torchaudio.models.wav2vec2.utils import import_huggingface_model

    model = import_huggingface_model(transformers.AutoModel.from_pretrained(config.name)).eval().to(DEVICE, dtype)
    do_normalize = EncoderCheckpoint.from_config(config).normalizes_waveform

    def encode_batch(waveforms: Sequence[np.ndarray]) -> Tensor:
        tensors = [torch.tensor(samples, device=DEVICE) for samples in waveforms]
        if do_normalize:
            tensors = [torch.layer_norm(tensor, tensor.shape, eps=1e-7) for tensor in tensors]
        inputs = torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True).to(dtype)
        return model.extract_features(inputs, num_layers=config.frozen_layers)[0][-1]

    return encode_batch


def _build_unbatched_workload(
    tokenize_fn: Callable[[np.ndarray], np.ndarray], data_dir: Path, is_parallel: bool
) -> Workload:
    tokenize_fn(np.ones(SAMPLE_RATE, np.float32))
    output = _make_output_specifier(data_dir)

    def tokenize_entry(entry: tuple[Utterance, np.ndarray]) -> tuple[str, np.ndarray]:
        utterance, samples = entry
        return utterance.key, tokenize_fn(samples)

    def extract_units() -> str:
        audio = read_audio(DataDir.load(data_dir).utterances)
        entries = map_in_parallel(tokenize_entry, audio, DEVICE) if is_parallel else map(tokenize_entry, audio)
        write_units(output, entries)
        return output

    return extract_units


def _build_onnx_peers(model_dir: Path, data_dir: Path, temp_dir: Path) -> list[Implementation]:
    peers = [
        Implementation(
            f"ONNX Runtime, {precision}, parallel",
            setup_onnx_runtime,
            {"onnx_path": temp_dir / f"{precision}.onnx", "data_dir": data_dir},
            required_module="onnxruntime",
        )
        for precision in ("fp32", "int8")
    ]
    if peers[0].is_available:
        from onnxruntime.quantization import quantize_dynamic

        from istp_cli.steps.export.onnx import export_onnx

        fp32_path = temp_dir / "fp32.onnx"
        export_onnx(SpeechToUnit(model_dir), fp32_path)
        quantize_dynamic(fp32_path, temp_dir / "int8.onnx", op_types_to_quantize=["MatMul"], per_channel=True)
    return peers


def _measure_peak_gflops(dtype: torch.dtype) -> float:
    """Return the throughput of all cores on MATMUL_SHAPE, with prepacked weights."""
    num_rows, input_dim, output_dim = MATMUL_SHAPE
    layer = prepack_linear(Linear(torch.randn(output_dim, input_dim), None), dtype)
    inputs = torch.randn(num_rows, input_dim, dtype=dtype)
    num_products = 20 * torch.get_num_threads()

    def run_products() -> int:
        return sum(map_in_parallel(lambda _: len(layer(inputs)), range(num_products), torch.device("cpu")))

    seconds = min(timeit.repeat(run_products, number=1, repeat=10))
    return num_products * 2 * num_rows * input_dim * output_dim / seconds / 1e9


def _count_encoder_gflop(config: EncoderConfig, durations: Iterable[float]) -> float:
    """Return the GFLOP of transformers' encoder on utterances of `durations` seconds."""
    import transformers
    from torch.utils.flop_counter import FlopCounterMode

    model_config = transformers.AutoConfig.from_pretrained(config.name, num_hidden_layers=config.frozen_layers)
    model = transformers.AutoModel.from_config(model_config, attn_implementation="eager").eval().to("meta")
    with FlopCounterMode(display=False) as counter:
        for seconds in durations:
            model(torch.empty(1, round(SAMPLE_RATE * seconds), device="meta"))
    return counter.get_total_flops() / 1e9
