"""Greedy continuation by a unit language model with random weights, at `mini`'s size and at `full`'s.

transformers' `generate` gets the same batches and cores, and also bans the boundary token and repeats.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness import Benchmark, Implementation, Workload
from istp_cli.config import UlmConfig
from istp_cli.inference.continuation import BATCH_SIZE
from istp_cli.models.nn.device import get_default_device
from istp_cli.models.nn.workers import map_in_parallel
from istp_cli.models.ulm.bpe import Bpe
from istp_cli.models.ulm.opt import UnitLM
from istp_cli.pipeline.experiment import Experiment
from t2u import AGREEMENT_FORMAT, compute_sequence_agreement

NUM_UNITS = 1024
PROMPT_LENGTH = 40
NUM_STEPS = 100
# preset -> (the network, the number of prompts on a CPU)
PRESETS = {
    "mini": (UlmConfig(), 256),
    "full": (UlmConfig(width=1024, layers=12, heads=16, inner=4096, chunk=2048), 16),
}
NUM_GPU_PROMPTS = 256


def setup_sampling(config: UlmConfig, prompts: np.ndarray, use_transformers: bool) -> Workload:
    """Return a workload that continues each prompt by NUM_STEPS units.

    Args:
        config: The network.
        prompts: Units, `(prompts, PROMPT_LENGTH)`.
        use_transformers: True for transformers' `generate`, False for `UnitLM.sample`.
    """
    torch.manual_seed(0)
    device = get_default_device()
    edge_units = Bpe(num_units=NUM_UNITS).edge_units
    model = UnitLM(config, NUM_UNITS).to(device).eval().requires_grad_(False)
    opt_model: Any = model.opt

    def continue_with_istp(batch: np.ndarray) -> np.ndarray:
        return model.sample(list(batch), NUM_STEPS, 0, [0] * len(batch), edge_units)

    def ban_boundary_and_repeat(input_ids: Tensor, logits: Tensor) -> Tensor:
        logits[:, model.boundary_token] = -torch.inf
        return logits.scatter_(1, input_ids[:, -1:], -torch.inf)

    def continue_with_transformers(batch: np.ndarray) -> np.ndarray:
        input_ids = torch.tensor(np.pad(batch, ((0, 0), (1, 0)), constant_values=model.boundary_token), device=device)
        outputs = opt_model.generate(
            input_ids,
            attention_mask=torch.ones_like(input_ids),
            max_new_tokens=NUM_STEPS,
            logits_processor=[ban_boundary_and_repeat],
            pad_token_id=model.boundary_token,
            do_sample=False,
        )
        return outputs[:, -NUM_STEPS:].cpu().numpy()

    batches = np.array_split(prompts, -(-len(prompts) // BATCH_SIZE[device.type]))
    continue_batch = continue_with_transformers if use_transformers else continue_with_istp
    return lambda: np.concatenate(list(map_in_parallel(continue_batch, batches, device))).tolist()


def build_benchmarks(experiment: Experiment, temp_dir: Path) -> Iterator[Benchmark]:
    """Yield one comparison per preset."""
    for preset, (config, num_cpu_prompts) in PRESETS.items():
        num_prompts = NUM_GPU_PROMPTS if torch.cuda.is_available() else num_cpu_prompts
        prompts = np.random.default_rng(0).integers(NUM_UNITS, size=(num_prompts, PROMPT_LENGTH))
        inputs = {"config": config, "prompts": prompts}
        implementations = [
            Implementation("istp", setup_sampling, inputs | {"use_transformers": False}),
            Implementation("generate", setup_sampling, inputs | {"use_transformers": True}),
        ]
        title = f"Unit LM at `{preset}`'s size: {num_prompts} prompts, {NUM_STEPS} units each"
        yield Benchmark(title, implementations, compute_sequence_agreement, AGREEMENT_FORMAT)
