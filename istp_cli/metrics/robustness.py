"""Robustness: the unit edit distance (UED) between an utterance and its perturbed version."""

from collections.abc import Collection, Mapping

import numpy as np

from istp_cli.metrics.agreement import count_edits
from istp_cli.metrics.bootstrap import Scores, assign_bootstrap_clusters, bootstrap_sums, divide_or_nan
from istp_cli.metrics.sequences import check_sequence_lengths
from istp_cli.utils.keys import PERTURBATIONS, make_augmented_key
from istp_cli.utils.units import dedup_units


def compute_robustness(
    units: Mapping[str, np.ndarray],
    perturbed_units: Mapping[str, np.ndarray],
    utt2spk: Mapping[str, str] | None = None,
    kinds: Collection[str] = PERTURBATIONS,
) -> Scores:
    """Compute the symmetric UED: the clean and the perturbed utterance are each the reference once.

    Args:
        units: Units by utterance key.
        perturbed_units: Units by `KIND-KEY`.
        utt2spk: Speakers, for the bootstrap.
        kinds: The perturbations to score, each as `ued_KIND`.
    """
    scores = Scores()
    scored_keys: set[str] = set()
    for kind in kinds:
        keys = [key for key in units if make_augmented_key(kind, key) in perturbed_units]
        scored_keys.update(keys)
        references = {key: dedup_units(units[key]) for key in keys}
        hypotheses = {
            make_augmented_key(kind, key): dedup_units(perturbed_units[make_augmented_key(kind, key)]) for key in keys
        }
        check_sequence_lengths([*references.items(), *hypotheses.items()])
        rows = count_edits(references.values(), hypotheses.values())
        edit_count, clean_length, perturbed_length = bootstrap_sums(rows, assign_bootstrap_clusters(keys, utt2spk))
        scores.add_estimate(f"ued_{kind}", 200 * divide_or_nan(edit_count, clean_length + perturbed_length))
    scores["perturbed_utterances"] = len(scored_keys)
    return scores
