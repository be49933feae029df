"""Running a wav2vec 2.0-family encoder through transformers."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from istp_cli.models.encoder.checkpoint import EncoderCheckpoint, make_missing_weight_error
from istp_cli.models.nn.device import autocast


class HuggingFaceEncoder(nn.Module):
    """The frozen layers of `checkpoint` as a transformers model, in `precision` on `device`."""

    def __init__(self, checkpoint: EncoderCheckpoint, precision: str, device: torch.device) -> None:
        import transformers

        super().__init__()
        # Otherwise transformers warns about the unused CTC head.
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        model, loading_info = transformers.AutoModel.from_pretrained(
            checkpoint.weights_path.parent, output_loading_info=True
        )
        # transformers initializes a missing weight at random. Only pretraining uses the mask embedding.
        if missing_keys := set(loading_info["missing_keys"]) - {"masked_spec_embed"}:
            raise make_missing_weight_error(checkpoint.weights_path, min(missing_keys))
        self.model = model.float().eval().to(device)
        self.model.encoder.layers = self.model.encoder.layers[: checkpoint.layer]
        if checkpoint.config.get("do_stable_layer_norm"):
            # In pre-norm models, this LayerNorm follows the last layer, so hidden states do not include it.
            self.model.encoder.layer_norm = nn.Identity()
        self.precision = precision

    def forward(self, waveforms: Sequence[Tensor]) -> list[Tensor]:
        """Map each of `waveforms` to `(frames, dim)` separately. Zero padding would shift the GroupNorm statistics."""
        with autocast(waveforms[0].device, self.precision):
            return [self.model(samples[None]).last_hidden_state[0].float() for samples in waveforms]
