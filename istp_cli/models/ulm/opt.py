"""The unit language model: transformers' OPT, with batched sampling from a KV cache."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import OPTConfig, OPTForCausalLM

from istp_cli.config import UlmConfig
from istp_cli.models.nn.batch import LENGTH_MULTIPLE, PaddedBatch
from istp_cli.models.nn.incremental_decoder import IncrementalDecoderLayer
from istp_cli.models.nn.linear import Linear, prepack_linear
from istp_cli.models.nn.trainable import TrainableModel

# OPT reserves the first two rows of its position embedding.
POSITION_OFFSET = 2


class UnitLM(TrainableModel):
    """A decoder-only language model over units or their BPE tokens.

    Args:
        config: The network size and context length.
        num_tokens: The vocabulary size. One more id, `boundary_token`, separates utterances.
    """

    def __init__(self, config: UlmConfig, num_tokens: int) -> None:
        super().__init__()
        self.boundary_token = num_tokens
        self.context_length = config.chunk
        opt_config = OPTConfig(
            vocab_size=num_tokens + 1,
            hidden_size=config.width,
            word_embed_proj_dim=config.width,
            num_hidden_layers=config.layers,
            num_attention_heads=config.heads,
            ffn_dim=config.inner,
            dropout=config.dropout,
            init_std=(0.4 / config.width) ** 0.5,
            # Batches are padded to a multiple of LENGTH_MULTIPLE.
            max_position_embeddings=config.chunk + LENGTH_MULTIPLE,
            pad_token_id=None,
            bos_token_id=num_tokens,
            eos_token_id=num_tokens,
        )
        self.opt = OPTForCausalLM(opt_config)
        # Sinusoidal initialization: from random positions, a small model needs thousands of steps to attend locally.
        position_embedding = self.opt.model.decoder.embed_positions.weight
        angles = torch.arange(len(position_embedding))[:, None] * torch.logspace(0, -3, config.width)[::2]
        sinusoids = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, : config.width]
        position_embedding.data.copy_(sinusoids * opt_config.init_std)

    def forward(self, tokens: PaddedBatch, targets: PaddedBatch) -> Tensor:
        """Return the summed cross-entropy.

        Args:
            tokens: The input tokens, `(batch, length)`.
            targets: The next token at each position, `(batch, length)`.
        """
        logits = self.opt(tokens.values, use_cache=False).logits
        return functional.cross_entropy(logits[tokens.mask].float(), targets.values[tokens.mask], reduction="sum")

    def sample(
        self, prompts: list[np.ndarray], num_steps: int, temperature: float, seeds: list[int], edge_units: np.ndarray
    ) -> np.ndarray:
        """Sample a continuation of each prompt.

        Args:
            prompts: Token sequences.
            num_steps: The number of tokens to sample.
            temperature: The softmax temperature. 0 selects greedy decoding.
            seeds: One seed per prompt, so that its continuation does not depend on the batch.
            edge_units: Each token's first and last unit, `(tokens, 2)`. A token is banned if it would repeat the
                previous unit, since the training data is deduplicated.

        Returns:
            Tokens `(batch, num_steps)`, none of which is the boundary token.
        """
        device = self.opt.device
        prompt_end = 1 + max(map(len, prompts))
        tokens = torch.full((len(prompts), prompt_end + num_steps), self.boundary_token, device=device)
        for row, prompt in enumerate(prompts):
            tokens[row, prompt_end - len(prompt) : prompt_end] = torch.as_tensor(prompt)
        left_padding = torch.tensor([[prompt_end - 1 - len(prompt)] for prompt in prompts], device=device)
        first_units, last_units = torch.as_tensor(edge_units, device=device).T
        uniform_samples = np.array([np.random.default_rng(seed).random(num_steps) for seed in seeds])
        cache_length = min(prompt_end + num_steps, self.context_length)
        kv_caches = [layer.allocate_kv_cache(len(prompts), cache_length) for layer in self._incremental_layers]
        window_start = cache_end = max(0, prompt_end - self.context_length)
        for position, quantiles in enumerate(torch.tensor(uniform_samples, device=device).T, prompt_end):
            if position - window_start > self.context_length:
                # Positions are absolute, so a full cache cannot slide. It is rebuilt from its second half.
                window_start = cache_end = position - self.context_length // 2
            window_padding = (left_padding - window_start).clamp(min=0)
            logits = self._compute_next_logits(
                tokens[:, cache_end:position], position - window_start, window_padding, kv_caches
            )
            logits.masked_fill_(first_units == last_units[tokens[:, position - 1 : position]], -torch.inf)
            if temperature:
                cdf = (logits / temperature).softmax(dim=-1).double().cumsum(dim=-1)
                tokens[:, position] = torch.searchsorted(cdf, quantiles[:, None] * cdf[:, -1:], right=True)[:, 0]
            else:
                tokens[:, position] = logits.argmax(dim=-1)
            cache_end = position
        return tokens[:, prompt_end:].cpu().numpy()

    def _compute_next_logits(
        self, new_tokens: Tensor, total_length: int, left_padding: Tensor, kv_caches: list[Tensor]
    ) -> Tensor:
        """Append `new_tokens` `(batch, new)` to the caches, and return the next token's logits `(batch, tokens)`.

        `total_length` includes the cached tokens and each row's `left_padding` `(batch, 1)`.
        """
        decoder = self.opt.model.decoder
        key_positions = torch.arange(total_length, device=new_tokens.device)
        query_positions = key_positions[-new_tokens.shape[1] :]
        is_masked = (key_positions > query_positions[:, None]) | (key_positions < left_padding)[:, None]
        # Finite, since every key of a padding query is masked, and -inf would give NaN.
        attention_bias = (is_masked * -1e9)[:, None]
        positions = (query_positions - left_padding).clamp(min=0) + POSITION_OFFSET
        hidden = decoder.embed_tokens(new_tokens) + decoder.embed_positions.weight[positions]
        for layer, kv_cache in zip(self._incremental_layers, kv_caches, strict=True):
            hidden = layer(hidden, kv_cache, attention_bias)
        return self._packed_output(decoder.final_layer_norm(hidden[:, -1]))

    @cached_property
    def _incremental_layers(self) -> list[IncrementalDecoderLayer]:
        """The layers with prepacked weights. Weight updates after the first sampling are not reflected."""
        num_heads = self.opt.config.num_attention_heads
        return [IncrementalDecoderLayer(layer, num_heads, is_opt=True) for layer in self.opt.model.decoder.layers]

    @cached_property
    def _packed_output(self) -> nn.Module:
        """The prepacked output layer, without the boundary token's row."""
        return prepack_linear(Linear(self.opt.lm_head.weight[:-1].detach(), None), torch.float32)
