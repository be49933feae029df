"""Computes the metrics of tokenizers. Stage 6, `istp compare` and the GSLM study all call `score_systems`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from istp_cli.config import Config
from istp_cli.evaluation.cache import ArrayCache
from istp_cli.evaluation.dataset import Corpus
from istp_cli.evaluation.result_types import ProbeSplitStats, ProbeStats
from istp_cli.evaluation.system import EvaluationSplit, System, intersect_perturbed_keys
from istp_cli.metrics.bitrate import bitrate
from istp_cli.metrics.bootstrap import Scores
from istp_cli.metrics.consistency import consistency
from istp_cli.metrics.inputs import MetricInputs
from istp_cli.metrics.registry import compute_registered_metrics
from istp_cli.metrics.robustness import compute_robustness

UNIT_USAGE_KEYS = ("live_units", "effective_units", "entropy", "units_per_second", "bitrate")


class ScoringTask(Enum):
    """A computation that yields one or more metrics."""

    AGREEMENT = auto()
    CONSISTENCY = auto()
    UNIT_USAGE = auto()
    """The UNIT_USAGE_KEYS of BITRATE."""
    BITRATE = auto()
    """All the keys of `istp eval bitrate`."""
    ROBUSTNESS = auto()
    REGISTERED_METRICS = auto()
    """Every entry of the metric registry that has a `compute` function."""
    PNMI = auto()
    CONTENT_PROBE = auto()
    PROSODY_PROBE = auto()
    SPEAKER_PROBE = auto()


REPORT_TASKS = frozenset(ScoringTask) - {ScoringTask.BITRATE}
# By the name of the `istp eval` command that runs them.
TASKS_BY_COMMAND = {
    "content": {ScoringTask.UNIT_USAGE, ScoringTask.PNMI, ScoringTask.CONTENT_PROBE},
    "prosody": {ScoringTask.PROSODY_PROBE},
    "speaker": {ScoringTask.SPEAKER_PROBE},
    "robustness": {ScoringTask.ROBUSTNESS},
}
_TORCH_TASKS = {ScoringTask.PNMI, ScoringTask.CONTENT_PROBE, ScoringTask.PROSODY_PROBE, ScoringTask.SPEAKER_PROBE}


@dataclass
class DatasetScores:
    """The scores of all systems on one corpus."""

    corpus: Corpus
    scores: dict[str, Scores]
    """By system name. The speaker probe adds its two references."""
    probe_stats: ProbeStats = field(default_factory=ProbeStats)

    def add_scores(self, system_name: str, scores: Scores) -> None:
        """Merge `scores` into those of the system `system_name`."""
        self.scores.setdefault(system_name, Scores()).merge_scores(scores)


def score_systems(
    systems: Sequence[System],
    splits: Iterable[EvaluationSplit],
    config: Config,
    cache: ArrayCache,
    tasks: Collection[ScoringTask] = REPORT_TASKS,
    speaker_probe_sets: Collection[str] | None = None,
) -> list[DatasetScores]:
    """Score every system on every scored corpus, in the order of `splits`.

    Args:
        systems: The tokenizers. Each must have units for all utterances of `splits`.
        splits: One split per language.
        config: The `eval` section, and the `encoder` of the speaker probe's positive control.
        cache: Stores the trained probes and the alignments.
        tasks: What to compute.
        speaker_probe_sets: The sets that get the speaker probe, which is trained per corpus. The default is all.
    """
    systems = intersect_perturbed_keys(systems)
    dataset_scores: list[DatasetScores] = []
    for split in splits:
        scores_by_set = {
            corpus.name: DatasetScores(
                corpus, {system.name: _score_unit_sequences(system, corpus, tasks, config) for system in systems}
            )
            for corpus in split.scored_corpora
        }
        if _TORCH_TASKS.intersection(tasks):
            _run_probes(systems, split, config, cache, tasks, speaker_probe_sets, scores_by_set)
        dataset_scores += scores_by_set.values()
    return dataset_scores


def _score_unit_sequences(system: System, corpus: Corpus, tasks: Collection[ScoringTask], config: Config) -> Scores:
    """Compute the metrics that need no probe and no alignment."""
    inputs = MetricInputs(
        units=system.get_dedup_units(corpus),
        frame_units=system.get_frame_units(corpus),
        texts=corpus.texts,
        phones={key: item.phones for key, item in corpus.items.items()},
        speakers=corpus.speakers,
        seconds=corpus.seconds,
    )
    scores = Scores()
    if ScoringTask.AGREEMENT in tasks and (pseudo_labels := system.pseudo_labels.get(corpus.name)) is not None:
        scores.merge_scores(system.compute_agreement(corpus), "wer", "bleu")
        scores["missing"] = sum(key not in pseudo_labels for key in inputs.units)
    if ScoringTask.CONSISTENCY in tasks:
        scores.merge_scores(consistency(inputs.units, inputs.texts, inputs.speakers), "ued", "self_bleu4", "groups")
    if ScoringTask.UNIT_USAGE in tasks:
        scores.merge_scores(bitrate(inputs.units, inputs.seconds, inputs.speakers), *UNIT_USAGE_KEYS)
    if ScoringTask.BITRATE in tasks:
        scores.merge_scores(bitrate(inputs.units, inputs.seconds, inputs.speakers))
    if ScoringTask.ROBUSTNESS in tasks and (perturbed_units := system.perturbed_units.get(corpus.name)):
        kinds = config.eval.perturbations
        scores.merge_scores(compute_robustness(inputs.units, perturbed_units, inputs.speakers, kinds))
    if ScoringTask.REGISTERED_METRICS in tasks:
        scores.merge_scores(compute_registered_metrics(inputs))
    return scores


def _run_probes(
    systems: Sequence[System],
    split: EvaluationSplit,
    config: Config,
    cache: ArrayCache,
    tasks: Collection[ScoringTask],
    speaker_probe_sets: Collection[str] | None,
    scores_by_set: Mapping[str, DatasetScores],
) -> None:
    """Add PNMI and the probes' scores and statistics to `scores_by_set`."""
    # Imported lazily: the other metrics need no torch.
    from istp_cli.evaluation.alignments import align_corpora
    from istp_cli.evaluation.probes.content import run_content_probes, score_pnmi, score_reference_pnmi
    from istp_cli.evaluation.probes.prosody import run_prosody_probes
    from istp_cli.evaluation.probes.speaker import run_speaker_probes

    if ScoringTask.PNMI in tasks and split.alignments:
        for corpus, probe_test in zip(split.scored_corpora, split.probe_tests, strict=True):
            set_scores = scores_by_set[corpus.name]
            for system in systems:
                set_scores.add_scores(system.name, score_reference_pnmi(system, corpus, split.alignments))
            aligned_count = len(corpus.items.keys() & split.alignments.labels.keys())
            set_scores.probe_stats["reference_alignments"] = aligned_count
            set_scores.probe_stats["probes"] = _describe_probe_split(split.probe_train, probe_test, aligned_count)

    needs_aligner_pnmi = ScoringTask.PNMI in tasks and not split.alignments
    if needs_aligner_pnmi or ScoringTask.PROSODY_PROBE in tasks:
        alignments = align_corpora([split.probe_train, *split.probe_tests], cache, config.eval.seed)
        for probe_test, test_alignments in zip(split.probe_tests, alignments[1:], strict=True):
            set_scores = scores_by_set[probe_test.name]
            aligned_count = len(test_alignments)
            set_scores.probe_stats["probes"] = _describe_probe_split(split.probe_train, probe_test, aligned_count)
            if needs_aligner_pnmi:
                for system in systems:
                    set_scores.add_scores(system.name, score_pnmi(system, probe_test, test_alignments))

    probe_scores: list[tuple[tuple[str, str], Scores]] = []
    if ScoringTask.CONTENT_PROBE in tasks:
        probe_scores += run_content_probes(systems, split, config.eval, cache).items()
    if ScoringTask.PROSODY_PROBE in tasks:
        probe_scores += run_prosody_probes(systems, split, alignments, config.eval, cache).items()
    for (system_name, set_name), scores in probe_scores:
        scores_by_set[set_name].add_scores(system_name, scores)

    for set_name, set_scores in scores_by_set.items():
        if ScoringTask.SPEAKER_PROBE in tasks and (speaker_probe_sets is None or set_name in speaker_probe_sets):
            accuracies, speaker_stats = run_speaker_probes(systems, set_scores.corpus, config, cache)
            set_scores.probe_stats["speaker_probe"] = speaker_stats
            for system_name, scores in accuracies.items():
                set_scores.add_scores(system_name, scores)


def _describe_probe_split(train: Corpus, test: Corpus, aligned_count: int) -> ProbeSplitStats:
    return {
        "train_set": train.name,
        "train_hours": train.total_seconds / 3600,
        "train_speakers": len(train.speaker_ids),
        "test_utterances": len(test.items),
        "test_speakers": len(test.speaker_ids),
        "speakers_in_both": len(train.speaker_ids & test.speaker_ids),
        "aligned_utterances": aligned_count,
    }
