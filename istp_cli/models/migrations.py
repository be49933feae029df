"""Migration of stored weight keys from earlier format versions. Stored files are never rewritten.

A module's attribute names are its state dict keys. To rename one, increment `manifest.FORMAT_VERSION` and add a table
for the previous version. Keep the order of the parameters: a checkpoint stores optimizer and EMA state by index.
"""

import re
from collections.abc import Mapping
from typing import TypeVar

Value = TypeVar("Value")

# Each pattern matches whole segments from the root of a model. The rows apply in order, each to the previous result.
FORMAT_1_KEY_RENAMES = (
    # S2U
    (r"plain", r"base"),
    (r"pitch(\.trunk|\.output)", r"pitch_predictor\1"),
    (r"(base\.|pitch_predictor\.)?trunk", r"\1backbone"),
    (r"((?:base\.)?backbone\.encoder_layers\.\d+)\.mix", r"\1.out_proj"),
    (r"((?:base\.)?backbone\.encoder_layers\.\d+)\.expand", r"\1.fc1"),
    (r"((?:base\.)?backbone\.encoder_layers\.\d+)\.contract", r"\1.fc2"),
    (r"shortcut", r"shortcut_output"),
    # T2U
    (r"pointer", r"aligner"),
    (r"aligner\.moves", r"aligner.transitions"),
    (r"slots", r"slot_projection"),
    # U2S
    (r"timing", r"duration_predictor"),
    (r"sketch", r"coarse_decoder"),
    (r"coarse_decoder\.listener", r"coarse_decoder.reference_encoder"),
    (r"coarse_decoder\.style", r"coarse_decoder.style_projection"),
    (r"coarse_decoder\.segments", r"coarse_decoder.segment_projection"),
    (r"coarse_decoder\.place", r"coarse_decoder.position_projection"),
    (r"coarse_decoder\.merge", r"coarse_decoder.patch_projection"),
    (r"encoder\.origin", r"encoder.source_embedding"),
    (r"flow\.network\.steering", r"flow.network.adaln_modulation"),
    (r"(flow\.network\.layers\.\d+)\.steering", r"\1.adaln_bias"),
)
KEY_RENAMES = {1: FORMAT_1_KEY_RENAMES}
"""For each format version, the renames that lead to the next version."""


def migrate_weight_keys(tensors: Mapping[str, Value], format_version: int, prefix: str = "") -> dict[str, Value]:
    """Return `tensors` under the keys of the current format, in the same order.

    Args:
        tensors: The content of a model's weight file, or of a training checkpoint.
        format_version: The format in which `tensors` were stored.
        prefix: What precedes the state dict keys, such as `model.` in a training checkpoint. Other keys are unchanged.
    """
    renames = [rename for version, table in KEY_RENAMES.items() if version >= format_version for rename in table]

    def migrate_key(key: str) -> str:
        if not key.startswith(prefix):
            return key
        name = key.removeprefix(prefix)
        for pattern, replacement in renames:
            name = re.sub(rf"^{pattern}(?=\.|$)", replacement, name)
        return prefix + name

    return {migrate_key(key): tensor for key, tensor in tensors.items()}
