"""The cache of trained probes."""

from functools import partial

import numpy as np
import pytest
from safetensors.numpy import load_file

from istp_cli.config import ProbeConfig
from istp_cli.evaluation.cache import ArrayCache
from istp_cli.evaluation.probes.content import ContentProbe
from istp_cli.evaluation.probes.prosody import ProsodyProbe
from istp_cli.evaluation.probes.speaker import SpeakerProbe
from istp_cli.evaluation.probes.train import ProbeTrainer


# Release 0.4.0 wrote these file names and parameter prefixes for the same arguments.
@pytest.mark.parametrize(
    ("build_fn", "target", "expected_stem", "expected_prefixes"),
    [
        (
            partial(ContentProbe, 5, 8, 4, 2),
            np.array([1, 2, 3], np.int64),
            "ContentProbe-05146c4141c4",
            {"reader", "spread", "output"},
        ),
        (
            partial(ProsodyProbe, 5, 8, 4),
            np.array([[0, 1, 0.5, -0.5]], np.float32),
            "ProsodyProbe-cfadde32d8cb",
            {"reader", "phones", "output"},
        ),
        (
            partial(SpeakerProbe, 5, 8, 4),
            np.array([1], np.int64),
            "SpeakerProbe-6c28b566ff2b",
            {"embedding", "lstm", "output"},
        ),
    ],
)
def test_cache_format_matches_release_0_4_0(tmp_path, build_fn, target, expected_stem, expected_prefixes):
    trainer = ProbeTrainer("run", ProbeConfig(width=8, steps=1), 0, ArrayCache(tmp_path))
    trainer.train_probe(build_fn, [np.array([1, 2, 3, 4], np.int64)], [target], np.array([1.0]), 0.01)
    (path,) = tmp_path.glob("*.safetensors")
    assert path.stem == expected_stem
    assert {name.removeprefix("/").partition(".")[0] for name in load_file(path)} == expected_prefixes
