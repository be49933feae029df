import jiwer
import numpy as np
import pytest

from istp_cli.metrics.robustness import compute_robustness
from istp_cli.utils.units import dedup_units


def test_ued_pools_edits_over_deduplicated_utterances():
    units = {"a": np.array([1, 1, 2, 3, 4]), "b": np.array([5, 6]), "c": np.array([7])}
    scores = compute_robustness(
        units, {"noise-a": np.array([1, 2, 2, 9]), "noise-b": units["b"], "tempo-a": np.repeat(units["a"], 2)}
    )
    assert scores["ued_noise"] == pytest.approx(100 * 2 * 2 / (4 + 3 + 2 + 2))
    assert (scores["ued_tempo"], scores["ued_pitch"], scores["perturbed_utterances"]) == (0, None, 2)


def test_scores_only_the_requested_perturbations():
    units = {"a": np.array([1, 2]), "b": np.array([3])}
    perturbed = {"silence-a": np.array([9, 1, 2]), "noise-b": np.array([4])}
    scores = compute_robustness(units, perturbed, kinds=["silence", "gain"])
    assert scores == {"ued_silence": 40, "ued_gain": None, "perturbed_utterances": 1}


@pytest.mark.parametrize("seed", range(5))
def test_ued_matches_symmetric_jiwer_wer(seed):
    rng = np.random.default_rng(seed)
    clean, perturbed = ([rng.integers(0, 4, rng.integers(1, 30)) for _ in range(10)] for _ in range(2))
    first, second = (
        [" ".join(map(str, dedup_units(units))) for units in sequences] for sequences in (clean, perturbed)
    )
    scores = compute_robustness(
        {str(i): units for i, units in enumerate(clean)}, {f"reverb-{i}": units for i, units in enumerate(perturbed)}
    )
    assert scores["ued_reverb"] == pytest.approx(100 * jiwer.wer(first + second, second + first))
