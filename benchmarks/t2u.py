"""Greedy decoding of a plain BART in fp32, at `mini`'s size and at `full`'s.

The peers do not support istp's monotonic attention biases, and a plain BART cannot be trained on hours of speech. So
the weights are random, EOS is banned, and every output reaches its length limit. The peers' batches are sorted by
length. torch is imported lazily, so that it does not count towards CTranslate2's memory.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from harness import Benchmark, Implementation, Workload
from istp_cli.config import BartConfig, DecodeConfig

if TYPE_CHECKING:
    from istp_cli.models.t2u.bart import BartT2U
    from istp_cli.pipeline.experiment import Experiment

NUM_UNITS = 1000
NUM_PHONES = 200
# preset -> (the network, the number of sentences on a CPU)
PRESETS = {
    "mini": (BartConfig(width=128, layers=2, heads=4, monotonic=False), 512),
    "full": (BartConfig(width=512, layers=6, heads=8, monotonic=False), 64),
}
NUM_GPU_SENTENCES = 2000
CPU_BATCH_SIZE = 32
# As large as istp's batches on a GPU.
GPU_BATCH_SIZE = 640
AGREEMENT_FORMAT = "{agreement:.0%} of sequences match istp's"

Sequences = list[list[int]]


def setup_istp(config: BartConfig, sentences: list[np.ndarray]) -> Workload:
    """Return a workload that decodes the phone ids in `sentences` with a random BART of `config`."""
    from istp_cli.inference.t2u import generate_units
    from istp_cli.models.nn.device import get_default_device

    model = _build_model(config).to(get_default_device())
    return lambda: [units.tolist() for units, _ in generate_units(model, sentences, DecodeConfig())]


def setup_transformers(config: BartConfig, sources: Sequences, max_lengths: list[int], batch_size: int) -> Workload:
    """Return a workload that decodes with transformers' `generate`.

    Args:
        config: The network.
        sources: Each sentence's rows of the shared embedding.
        max_lengths: Each sentence's output length.
        batch_size: The number of sentences per batch.
    """
    import torch

    from istp_cli.models.nn.device import get_default_device
    from istp_cli.models.nn.workers import map_in_parallel

    device = get_default_device()
    model = _convert_to_transformers(_build_model(config)).to(device)

    def decode_batch(indices: list[int]) -> Sequences:
        tensors = [torch.tensor(sources[index]) for index in indices]
        input_ids = torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True).to(device)
        num_steps = max(max_lengths[index] for index in indices)
        outputs = model.generate(input_ids, attention_mask=(input_ids > 0).long(), max_new_tokens=num_steps).cpu()
        return [
            (output[1 : 1 + max_lengths[index]] - 1).tolist() for index, output in zip(indices, outputs, strict=True)
        ]

    def decode_sentences() -> Sequences:
        batches = _split_by_length(sources, batch_size)
        return _restore_order(batches, map_in_parallel(decode_batch, batches, device))

    return decode_sentences


def setup_ctranslate2(model_dir: Path, sources: Sequences, max_lengths: list[int], num_threads: int) -> Workload:
    """Return a workload that decodes with CTranslate2.

    Args:
        model_dir: The converted model.
        sources: Each sentence's rows of the shared embedding.
        max_lengths: Each sentence's output length.
        num_threads: The number of batches that run in parallel.
    """
    import ctranslate2

    translator = ctranslate2.Translator(
        str(model_dir), compute_type="float32", inter_threads=num_threads, intra_threads=1
    )

    def decode_sentences() -> Sequences:
        batches = _split_by_length(sources, CPU_BATCH_SIZE)
        batch_futures = [
            translator.translate_batch(
                [list(map(str, sources[index])) for index in indices],
                beam_size=1,
                max_decoding_length=max(max_lengths[index] for index in indices),
                asynchronous=True,
            )
            for indices in batches
        ]
        batch_outputs = (
            [
                [int(token) - 1 for token in future.result().hypotheses[0][: max_lengths[index]]]
                for index, future in zip(indices, futures, strict=True)
            ]
            for indices, futures in zip(batches, batch_futures, strict=True)
        )
        return _restore_order(batches, batch_outputs)

    return decode_sentences


def compute_sequence_agreement(output: Sequences, outputs: dict[str, Sequences]) -> dict[str, float]:
    """Return the fraction of the sequences of `output`, which may be a prefix, that equal istp's in `outputs`."""
    matches = [actual == expected for actual, expected in zip(output, outputs["istp"], strict=False)]
    return {"agreement": float(np.mean(matches))}


def build_benchmarks(experiment: "Experiment", temp_dir: Path) -> Iterator[Benchmark]:
    """Yield one comparison per preset."""
    import torch

    from istp_cli.models.t2u.bart import MAX_LENGTH_MARGIN, MAX_LENGTH_PER_PHONE

    has_gpu = torch.cuda.is_available()
    for preset, (config, num_cpu_sentences) in PRESETS.items():
        rng = np.random.default_rng(0)
        model = _build_model(config)
        num_sentences = NUM_GPU_SENTENCES if has_gpu else num_cpu_sentences
        sentences = [rng.integers(1, NUM_PHONES, rng.integers(8, 24)) for _ in range(num_sentences)]
        sources = [
            (np.pad(phones, 1, constant_values=model.boundary_phone) + model.unit_classes.num_classes).tolist()
            for phones in sentences
        ]
        max_lengths = [MAX_LENGTH_PER_PHONE * len(phones) + MAX_LENGTH_MARGIN for phones in sentences]
        inputs: dict[str, Any] = {"sources": sources, "max_lengths": max_lengths}
        batched_options = inputs | {"config": config, "batch_size": GPU_BATCH_SIZE if has_gpu else CPU_BATCH_SIZE}
        num_unbatched = 4 if has_gpu else num_sentences // 16
        unbatched_options = {name: values[:num_unbatched] for name, values in inputs.items()}
        unbatched_options |= {"config": config, "batch_size": 1}
        unbatched_fraction = sum(max_lengths[:num_unbatched]) / sum(max_lengths)
        implementations = [
            Implementation("istp", setup_istp, {"config": config, "sentences": sentences}),
            Implementation("generate", setup_transformers, batched_options),
            Implementation("generate, unbatched", setup_transformers, unbatched_options, unbatched_fraction),
        ]
        if not has_gpu:
            options = inputs | {"model_dir": temp_dir / preset, "num_threads": torch.get_num_threads()}
            peer = Implementation("CTranslate2", setup_ctranslate2, options, required_module="ctranslate2")
            implementations.append(peer)
            if peer.is_available:
                _save_for_ctranslate2(_convert_to_transformers(model), temp_dir / preset)
        title = f"T2U at `{preset}`'s size: {num_sentences} sentences, {sum(max_lengths):,} units"
        yield Benchmark(title, implementations, compute_sequence_agreement, AGREEMENT_FORMAT)


def _build_model(config: BartConfig) -> "BartT2U":
    import torch

    from istp_cli.models.t2u.bart import BartT2U
    from istp_cli.models.t2u.beam_search import EOS
    from istp_cli.text.phone_ids import PhoneSet

    torch.manual_seed(0)
    model = BartT2U(config, PhoneSet(list(map(str, range(NUM_PHONES)))), range(NUM_UNITS), NUM_UNITS, repeats=True)
    model.eval().requires_grad_(False)
    model.output_bias[EOS] = -1e4
    # At its initial scale the model repeats one unit, and equal outputs would prove nothing.
    for name, weight in model.named_parameters():
        if weight.ndim > 1 and "layers" in name:
            weight.mul_(3)
    return model


def _convert_to_transformers(model: "BartT2U") -> Any:
    import transformers

    config = model.config
    sizes = {"layers": config.layers, "attention_heads": config.heads, "ffn_dim": 4 * config.width}
    settings: dict[str, Any] = {
        "vocab_size": len(model.shared.weight),
        "d_model": config.width,
        "max_position_embeddings": config.max_length,
        "forced_eos_token_id": None,
        "normalize_before": False,
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 0),
        **{f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in sizes.items()},
    }
    converted_model: Any = transformers.BartForConditionalGeneration(transformers.BartConfig(**settings)).eval()
    converted_model.model.load_state_dict(model.state_dict(), strict=False)
    num_classes = model.unit_classes.num_classes
    converted_model.final_logits_bias[0, :num_classes] = model.output_bias
    converted_model.final_logits_bias[0, num_classes:] = -1e4
    return converted_model


def _save_for_ctranslate2(transformers_model: Any, model_dir: Path) -> None:
    from ctranslate2.converters.transformers import BartLoader

    spec = BartLoader().get_model_spec(transformers_model)
    tokens = list(map(str, range(transformers_model.config.vocab_size)))
    spec.register_source_vocabulary(tokens)
    spec.register_target_vocabulary(tokens)
    spec.config.bos_token = spec.config.eos_token = spec.config.unk_token = spec.config.decoder_start_token = "0"
    spec.validate()
    spec.optimize()
    model_dir.mkdir()
    spec.save(str(model_dir))


def _split_by_length(sources: Sequences, batch_size: int) -> list[list[int]]:
    sorted_indices = sorted(range(len(sources)), key=lambda index: -len(sources[index]))
    return [sorted_indices[start : start + batch_size] for start in range(0, len(sources), batch_size)]


def _restore_order(batches: list[list[int]], batch_outputs: Iterable[Sequences]) -> Sequences:
    output_by_index: dict[int, list[int]] = {}
    for indices, outputs in zip(batches, batch_outputs, strict=True):
        output_by_index.update(zip(indices, outputs, strict=True))
    return [output_by_index[index] for index in sorted(output_by_index)]
