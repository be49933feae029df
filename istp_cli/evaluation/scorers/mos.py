"""Mean opinion score (MOS) predictors."""

from collections.abc import Callable

import numpy as np
import torch

from istp_cli.evaluation.scorers.loading import handle_load_errors
from istp_cli.models.nn.device import get_default_device
from istp_cli.utils.frames import SAMPLE_RATE

# Maps a 16 kHz waveform to a score from 1 to 5.
MosPredictor = Callable[[np.ndarray], float]
# The release that ESPnet's evaluation script loads.
UTMOS_REPOSITORY = "tarepan/SpeechMOS:v1.2.0"


def load_mos_predictor(name: str) -> MosPredictor:
    """Load the predictor `name`: `utmos` or `distillmos`."""
    with handle_load_errors(name, "generation.mos"):
        if name == "utmos":
            model = torch.hub.load(UTMOS_REPOSITORY, "utmos22_strong", trust_repo=True)
            extra_args = [SAMPLE_RATE]
        else:
            from distillmos import ConvTransformerSQAModel

            model = ConvTransformerSQAModel()
            extra_args = []
    model.to(get_default_device()).eval()
    return lambda waveform: model(torch.from_numpy(waveform)[None].to(get_default_device()), *extra_args).item()
