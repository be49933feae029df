"""A causal text language model, for perplexity and as a local judge."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from istp_cli.errors import ModelError
from istp_cli.evaluation.scorers.loading import handle_load_errors, load_model, load_text_tokenizer
from istp_cli.models.nn.device import get_default_device
from istp_cli.progress import Progress


class TextLanguageModel:
    """A transformers causal language model and its tokenizer.

    Args:
        name: A hub id or a directory.
        config_key: The config key that gave `name`, for error messages.
    """

    def __init__(self, name: str, config_key: str) -> None:
        from transformers import AutoModelForCausalLM

        self.name = name
        self.config_key = config_key
        device = get_default_device()
        with handle_load_errors(name, config_key):
            dtype = torch.float32 if device.type == "cpu" else "auto"
            self.model = load_model(AutoModelForCausalLM, name, config_key, dtype=dtype).to(device)
            self.tokenizer = load_text_tokenizer(name, config_key, self.model.config.get_text_config().vocab_size)

    @torch.inference_mode()
    def compute_losses(self, texts: Sequence[str]) -> np.ndarray:
        """Return `(texts, 2)`: the summed loss in nats and the token count of `texts`, truncated to the context."""
        special_ids = self.tokenizer.bos_token_id, self.tokenizer.eos_token_id
        start_id = next(token_id for token_id in special_ids if token_id is not None)
        context_length = self.model.config.max_position_embeddings
        rows = np.zeros((len(texts), 2))
        with Progress("text perplexity", len(texts)) as progress:
            for row, text in zip(rows, texts, strict=True):
                token_ids = [start_id, *self.tokenizer.encode(text, add_special_tokens=False)][:context_length]
                tokens = torch.tensor(token_ids, device=self.model.device)
                logits = self.model(tokens[None]).logits[0, :-1].float()
                row[:] = functional.cross_entropy(logits, tokens[1:], reduction="sum").item(), len(token_ids) - 1
                progress.advance()
        return rows

    @torch.inference_mode()
    def select_answer(self, prompt: str, answers: Sequence[str]) -> str:
        """Return the one of `answers` with the highest logit as the first token of the reply to `prompt`.

        Small models seldom follow an output format, so the reply is not generated freely.
        """
        if not self.tokenizer.chat_template:
            raise ModelError(f"{self.name} has no chat template. Set {self.config_key} to an instruction-tuned model.")
        inputs: Any = self.tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        logits = self.model(**inputs.to(self.model.device), logits_to_keep=1).logits[0, -1]
        answer_ids = [self.tokenizer.encode(answer, add_special_tokens=False)[-1] for answer in answers]
        return answers[int(logits[answer_ids].argmax())]
