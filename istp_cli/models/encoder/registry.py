"""The registry of encoder families."""

import pkgutil

from istp_cli.errors import ModelError
from istp_cli.models.encoder.base import EncoderFamily, ModelConfig

ENCODER_FAMILIES = {
    "Whisper": "istp_cli.models.encoder.whisper_family:WhisperFamily",
    "wav2vec 2.0, HuBERT, WavLM": "istp_cli.models.encoder.wav2vec2_family:Wav2Vec2Family",
}
"""The `module:class` of each `EncoderFamily`, by display name. They are imported and tried in order."""


def find_encoder_family(config: ModelConfig, encoder_name: str) -> EncoderFamily:
    """Return the first registered family that supports an encoder, or raise `ModelError`.

    Args:
        config: The encoder's config.json.
        encoder_name: The value of `encoder.name`, for the error message.
    """
    for class_path in ENCODER_FAMILIES.values():
        family = pkgutil.resolve_name(class_path)()
        if family.supports(config):
            return family
    raise ModelError(
        f"{encoder_name} (model_type {config.get('model_type')}) is not a supported encoder with frames at 50 Hz. "
        f"Set encoder.name to a model of one of these families: {', '.join(ENCODER_FAMILIES)}."
    )
