"""UED and SelfBLEU-4 against loops over jiwer and NLTK, on groups of random unit sequences."""

from collections.abc import Iterator
from itertools import groupby, permutations
from pathlib import Path
from statistics import fmean

import numpy as np

from harness import Benchmark, Implementation, Workload
from istp_cli.metrics.consistency import consistency
from istp_cli.pipeline.experiment import Experiment

NUM_GROUPS = 440
NUM_PEER_GROUPS = 4
GROUP_SIZE = 100
VOCABULARY_SIZE = 4096


def sample_groups(num_groups: int) -> list[list[np.ndarray]]:
    """Return `num_groups` groups of variants of one sequence, with 10% of its units substituted and 5% deleted."""
    rng = np.random.default_rng(0)

    def perturb_units(units: np.ndarray) -> np.ndarray:
        substituted = np.where(rng.random(len(units)) < 0.1, rng.integers(VOCABULARY_SIZE, size=len(units)), units)
        return substituted[rng.random(len(units)) > 0.05].astype(np.int32)

    sentences = [rng.integers(VOCABULARY_SIZE, size=rng.integers(20, 71)) for _ in range(num_groups)]
    return [[perturb_units(sentence) for _ in range(GROUP_SIZE)] for sentence in sentences]


def setup_istp(num_groups: int) -> Workload:
    """Return a workload that scores `num_groups` groups with `metrics.consistency`."""
    units_by_key = {
        f"{group_index}-{speaker_index}": units
        for group_index, group in enumerate(sample_groups(num_groups))
        for speaker_index, units in enumerate(group)
    }
    texts = {key: f"sentence {key.split('-')[0]}" for key in units_by_key}
    return lambda: consistency(units_by_key, texts)


def setup_jiwer_and_nltk(num_groups: int) -> Workload:
    """Return a workload that scores `num_groups` groups with jiwer and NLTK."""
    import jiwer
    from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

    groups = sample_groups(num_groups)
    smoothing_fn = SmoothingFunction().method1

    def compute_scores() -> dict[str, float]:
        edit_count = 0
        reference_length = 0
        group_bleus = []
        for group in groups:
            sequences = [[str(unit) for unit, _ in groupby(units.tolist())] for units in group]
            references, hypotheses = zip(*permutations(map(" ".join, sequences), 2), strict=True)
            counts = jiwer.process_words(list(references), list(hypotheses))
            edit_count += counts.substitutions + counts.deletions + counts.insertions
            reference_length += counts.hits + counts.substitutions + counts.deletions
            group_bleus.append(
                fmean(
                    sentence_bleu(sequences[:index] + sequences[index + 1 :], sequence, smoothing_function=smoothing_fn)
                    for index, sequence in enumerate(sequences)
                )
            )
        return {"ued": 100 * edit_count / reference_length, "self_bleu4": 100 * fmean(group_bleus)}

    return compute_scores


def build_benchmarks(experiment: Experiment, temp_dir: Path) -> Iterator[Benchmark]:
    """Yield the comparison. The peer scores only NUM_PEER_GROUPS groups."""
    peer_options = {"num_groups": NUM_PEER_GROUPS}
    peer_fraction = NUM_PEER_GROUPS / NUM_GROUPS
    implementations = [
        Implementation("istp", setup_istp, {"num_groups": NUM_GROUPS}),
        Implementation("istp on the peer's sample", setup_istp, peer_options, peer_fraction),
        Implementation("jiwer and NLTK", setup_jiwer_and_nltk, peer_options, peer_fraction, required_module="nltk"),
    ]
    yield Benchmark(
        f"Consistency of {NUM_GROUPS * GROUP_SIZE:,} utterances",
        implementations,
        lambda scores, _: {"ued": scores["ued"], "self_bleu4": scores["self_bleu4"]},
        "UED {ued:.6f}, SelfBLEU-4 {self_bleu4:.6f}",
    )
