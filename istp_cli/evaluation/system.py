"""The tokenizers under evaluation, and each language's probe train/test split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from istp_cli.config import EvalConfig
from istp_cli.evaluation.dataset import Corpus, split_by_speaker
from istp_cli.evaluation.result_types import SystemRole
from istp_cli.metrics.agreement import agreement
from istp_cli.metrics.bootstrap import Scores
from istp_cli.metrics.pnmi import has_constant_frame_rate
from istp_cli.utils.units import dedup_units

# Units by set name, then by utterance key.
UnitTables = Mapping[str, Mapping[str, np.ndarray]]


@dataclass(frozen=True)
class System:
    """One tokenizer under evaluation, represented by its units."""

    name: str
    role: SystemRole
    units: UnitTables
    """As the tokenizer wrote them: one per frame, or deduplicated."""
    perturbed_units: UnitTables = field(default_factory=dict)
    """The units of the perturbed audio, for the robustness metrics."""
    pseudo_labels: UnitTables = field(default_factory=dict)
    """The units that its T2U predicts from text, if it has one."""
    description: str = "given for comparison"

    def get_frame_units(self, corpus: Corpus) -> dict[str, np.ndarray]:
        """Return the units of each utterance of `corpus`, without deduplication."""
        return {key: self.units[corpus.name][key] for key in corpus.items}

    def get_dedup_units(self, corpus: Corpus) -> dict[str, np.ndarray]:
        """Return the deduplicated units of each utterance of `corpus`."""
        return {key: dedup_units(units) for key, units in self.get_frame_units(corpus).items()}

    def compute_agreement(self, corpus: Corpus) -> Scores:
        """Score the pseudo-labels of `corpus` against its units. A missing pseudo-label counts as empty."""
        hypotheses = {key: dedup_units(self.pseudo_labels[corpus.name].get(key, [])) for key in corpus.items}
        return agreement(self.get_dedup_units(corpus), hypotheses, corpus.speakers)

    def has_frame_units(self, corpus: Corpus) -> bool:
        """Return whether the units of `corpus` have a constant frame rate, which PNMI and the prosody probe need."""
        lengths = np.array([len(units) for units in self.get_frame_units(corpus).values()])
        return len(lengths) > 0 and has_constant_frame_rate(lengths, np.array(list(corpus.seconds.values())))


@dataclass(frozen=True)
class ReferenceAlignments:
    """A user's table of one phone label per 10 ms."""

    specifier: str
    labels: Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class EvaluationSplit:
    """The corpora to score, with the train/test split of the content and prosody probes in one language."""

    probe_train: Corpus
    """May be empty."""
    scored_corpora: list[Corpus]
    probe_tests: list[Corpus]
    """Subsets of `scored_corpora`, with the same names."""
    alignments: ReferenceAlignments | None = None
    """If given, PNMI uses these on `scored_corpora`, instead of the built-in aligner on `probe_tests`."""

    @classmethod
    def from_train_corpus(cls, probe_train: Corpus, scored_corpora: list[Corpus]) -> "EvaluationSplit":
        """Return the split whose probes train on `probe_train` and are tested on all of `scored_corpora`."""
        return cls(probe_train, scored_corpora, [corpus.select_probe_utterances() for corpus in scored_corpora])


def build_split(probe_train: Corpus, scored_corpora: list[Corpus], config: EvalConfig) -> EvaluationSplit:
    """Return the evaluation split of one language.

    Args:
        probe_train: The probes' training data. If it is empty, they train on most speakers of the largest scored
            corpus, and are tested on the other speakers.
        scored_corpora: The corpora to score.
        config: The seed and the training budget for that fallback.
    """
    if probe_train.items:
        return EvaluationSplit.from_train_corpus(probe_train, scored_corpora)
    largest_corpus = max(scored_corpora, key=lambda corpus: corpus.total_seconds)
    train, test = split_by_speaker(largest_corpus.select_probe_utterances(), config.seed)
    probe_tests = [
        test if corpus is largest_corpus else corpus.select_probe_utterances().exclude_overlap([train])
        for corpus in scored_corpora
    ]
    return EvaluationSplit(train.sample_utterances(3600 * config.probe_hours, config.seed), scored_corpora, probe_tests)


def intersect_perturbed_keys(systems: Sequence[System]) -> list[System]:
    """Restrict the perturbed units of `systems` to common keys. A system with none for a set is not counted."""
    common_keys: dict[str, set[str]] = {}
    for system in systems:
        for set_name, table in system.perturbed_units.items():
            if table:
                common_keys[set_name] = common_keys.get(set_name, set(table)) & table.keys()

    def filter_tables(tables: UnitTables) -> UnitTables:
        return {name: {key: table[key] for key in common_keys[name]} for name, table in tables.items() if table}

    return [replace(system, perturbed_units=filter_tables(system.perturbed_units)) for system in systems]
