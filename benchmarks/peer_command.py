"""A peer's equivalent of `istp extract`, as a command that imports only what that peer needs.

    python benchmarks/peer_command.py LIBRARY MODEL_DIR WAV_SCP OUTPUT [--precision P] [--padding P]

`peer_models.py` writes MODEL_DIR. Each CPU core tokenizes its own utterances, which is faster than intra-op threads.
"""

import argparse
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

NUM_THREADS = int(os.environ.get("OMP_NUM_THREADS", os.cpu_count() or 1))
SAMPLE_RATE = 16000
WHISPER_INPUT_SAMPLES = 30 * SAMPLE_RATE + 80
PADDED_BATCH_SIZE = 64

# Maps a batch of waveforms to their units. Only transformers' Whisper gets more than one waveform.
TokenizeFn = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]


def count_frames(samples: np.ndarray) -> int:
    """Return the number of 50 Hz frames in `samples`."""
    return (len(samples) - 400) // 320 + 1


def pad_to_30_seconds(samples: np.ndarray) -> np.ndarray:
    """Append zeros to `samples`, up to the 1,500 frames that Whisper was trained on."""
    return np.pad(samples, (0, WHISPER_INPUT_SAMPLES - len(samples)))


def load_onnx_graph(path: Path) -> Callable[[np.ndarray], np.ndarray]:
    """Return the single-threaded function of the graph at `path`, which has one input and one output."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options)
    input_name = session.get_inputs()[0].name
    return lambda inputs: session.run(None, {input_name: inputs})[0]


def load_onnx_runtime(model_dir: Path, precision: str, _padding: str) -> TokenizeFn:
    """Load a graph from samples to units."""
    run_graph = load_onnx_graph(model_dir / f"{precision}.onnx")
    return lambda waveforms: list(map(run_graph, waveforms))


def load_ctranslate2(model_dir: Path, precision: str, padding: str) -> TokenizeFn:
    """Load CTranslate2's Whisper encoder, which faster-whisper uses. ONNX Runtime runs the log-mel and the head."""
    import ctranslate2

    model = ctranslate2.models.Whisper(
        str(model_dir / "ctranslate2"), compute_type=precision, inter_threads=NUM_THREADS, intra_threads=1
    )
    compute_log_mel = load_onnx_graph(model_dir / "log_mel.onnx")
    run_head = load_onnx_graph(model_dir / "head.onnx")

    def tokenize_waveform(samples: np.ndarray) -> np.ndarray:
        rows = compute_log_mel(pad_to_30_seconds(samples) if padding == "30s" else samples)
        log_mel = np.ascontiguousarray(rows.reshape(1, 2 * len(rows), -1).transpose(0, 2, 1))
        features = model.encode(ctranslate2.StorageView.from_array(log_mel))
        return run_head(np.array(features)[0, : count_frames(samples)])

    return lambda waveforms: list(map(tokenize_waveform, waveforms))


def convert_torch_model(model: Any, precision: str) -> Any:
    """Return `model` for inference in `precision`. int8 is torch's dynamic quantization of the linear layers."""
    import torch

    torch.set_num_threads(1)
    model.eval().requires_grad_(False)
    if precision != "int8":
        return model.to(torch.bfloat16 if precision == "bf16" else torch.float32)
    with warnings.catch_warnings(action="ignore"):
        qconfig = torch.ao.quantization.per_channel_dynamic_qconfig
        return torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear: qconfig}, inplace=True)


def load_transformers_whisper(model_dir: Path, precision: str, padding: str) -> TokenizeFn:
    """Load transformers' Whisper encoder, between istp's log-mel spectrogram and head, on the default device."""
    import torch
    from torch.nn import functional
    from transformers import WhisperModel

    from istp_cli.inference.s2u import SpeechToUnit
    from istp_cli.models.encoder.log_mel import LogMel
    from istp_cli.models.nn.batch import PaddedBatch

    s2u = SpeechToUnit(model_dir / "tokenizer")
    encoder = convert_torch_model(WhisperModel.from_pretrained(model_dir / "transformers").encoder, precision)
    encoder.to(s2u.device)
    num_bins = encoder.config.num_mel_bins
    log_mel = LogMel(num_bins).to(s2u.device)

    def encode_without_length_check(inputs: torch.Tensor, lengths: list[int]) -> torch.Tensor:
        # `encoder.forward` rejects any length but 30 s, and ignores its attention mask.
        hidden = functional.gelu(encoder.conv2(functional.gelu(encoder.conv1(inputs)))).mT
        hidden = hidden + encoder.embed_positions.weight[: hidden.shape[1]]
        mask = PaddedBatch(hidden, torch.tensor(lengths, device=s2u.device)).mask[:, None, None]
        for layer in encoder.layers:
            hidden = layer(hidden, mask if len(lengths) > 1 else None)
        return encoder.layer_norm(hidden)

    @torch.inference_mode()
    def tokenize_batch(waveforms: Sequence[np.ndarray]) -> list[np.ndarray]:
        lengths = list(map(count_frames, waveforms))
        if padding == "30s":
            waveforms = list(map(pad_to_30_seconds, waveforms))
        spectrograms = [log_mel(torch.from_numpy(samples).to(s2u.device)).view(-1, num_bins) for samples in waveforms]
        inputs = torch.nn.utils.rnn.pad_sequence(spectrograms, batch_first=True).mT.to(encoder.conv1.weight.dtype)
        hidden = encoder(inputs)[0] if padding == "30s" else encode_without_length_check(inputs, lengths)
        features = [frames[:length].float() for frames, length in zip(hidden, lengths, strict=True)]
        return s2u.model.tokenize(PaddedBatch.from_tensors(features))

    return tokenize_batch


def load_transformers_hubert(model_dir: Path, precision: str, _padding: str) -> TokenizeFn:
    """Load the HuBERT-base network. The index of the largest feature stands in for a k-means label."""
    import torch
    from transformers import AutoModel

    model = convert_torch_model(AutoModel.from_pretrained(model_dir / "transformers"), precision)
    return lambda waveforms: [model(torch.from_numpy(waveforms[0])[None])[0][0].argmax(dim=-1).numpy()]


def load_s3tokenizer(model_dir: Path, precision: str, _padding: str) -> TokenizeFn:
    """Load S3Tokenizer v2's network."""
    import s3tokenizer
    import torch

    # `peer_models.py` has just written this pickle.
    model = convert_torch_model(torch.load(model_dir / "model.pt", weights_only=False, mmap=True), precision)

    def tokenize_waveform(samples: np.ndarray) -> np.ndarray:
        log_mel = s3tokenizer.log_mel_spectrogram(torch.from_numpy(samples))
        return model.quantize(log_mel[None], torch.tensor([log_mel.shape[1]]))[0][0].numpy()

    return lambda waveforms: list(map(tokenize_waveform, waveforms))


LOAD_FNS = {
    "onnxruntime": load_onnx_runtime,
    "ctranslate2": load_ctranslate2,
    "transformers": load_transformers_whisper,
    "transformers-hubert": load_transformers_hubert,
    "s3tokenizer": load_s3tokenizer,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library", choices=LOAD_FNS)
    parser.add_argument("model_dir", type=Path)
    parser.add_argument("wav_scp", type=Path, help="paths of mono 16 kHz files, each under 30 s")
    parser.add_argument("output", type=Path)
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--padding", choices=("none", "30s"), default="none")
    parser.add_argument("--batched", action="store_true", help="run batches of similar length in one thread, for a GPU")
    arguments = parser.parse_args()
    tokenize_batch = LOAD_FNS[arguments.library](arguments.model_dir, arguments.precision, arguments.padding)
    paths = dict(line.split(maxsplit=1) for line in arguments.wav_scp.read_text().splitlines())
    with ThreadPoolExecutor(NUM_THREADS) as pool:
        # With the longest first, batches have little padding and all threads finish together.
        durations = dict(zip(paths, pool.map(lambda path: soundfile.info(path).frames, paths.values()), strict=True))
        keys = sorted(paths, key=durations.__getitem__, reverse=True)
        waveforms = pool.map(lambda key: soundfile.read(paths[key], dtype="float32")[0], keys)
        outputs: Iterable[Sequence[np.ndarray]]
        if arguments.batched:
            batches = iter(lambda: list(islice(waveforms, PADDED_BATCH_SIZE)), [])
            outputs = map(tokenize_batch, batches)
        else:
            outputs = pool.map(tokenize_batch, ([samples] for samples in waveforms))
        units = dict(zip(keys, chain.from_iterable(outputs), strict=True))
    arguments.output.write_text("".join(f"{key} {' '.join(map(str, units[key].tolist()))}\n" for key in paths))


if __name__ == "__main__":
    main()
