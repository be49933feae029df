"""Builds the results.json document from the scores of tokenizers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from istp_cli.config import Config
from istp_cli.evaluation.dataset import Corpus
from istp_cli.evaluation.result_types import (
    FORMAT_VERSION,
    CorpusStats,
    SetRole,
    SetStats,
    SystemResults,
    TokenizerResults,
    UnitExample,
)
from istp_cli.evaluation.runner import DatasetScores
from istp_cli.evaluation.system import System
from istp_cli.metrics.bootstrap import run_paired_tests
from istp_cli.metrics.consistency import group_by_text
from istp_cli.utils.keys import shuffle_keys

USAGE_CURVE_POINTS = 60
MAX_EXAMPLE_SPEAKERS = 4
PREFERRED_EXAMPLE_SPEAKERS = 3
PREFERRED_EXAMPLE_PHONES = 30
EXAMPLE_PHONE_TOLERANCE = 8


@dataclass(frozen=True)
class SetMetadata:
    """What the results record about a scored set. `utt2lang` includes the utterances that were not scored."""

    role: SetRole
    is_synthetic: bool
    utt2lang: Mapping[str, str]


def build_results(
    title: str,
    systems: Sequence[System],
    dataset_scores: Sequence[DatasetScores],
    sets: Mapping[str, SetMetadata],
    reference: str,
    config: Config,
) -> TokenizerResults:
    """Return the results document, with empty `rounds`.

    Args:
        title: The name of the experiment or data directory.
        systems: The scored tokenizers.
        dataset_scores: The output of `score_systems`.
        sets: The scored sets by name, in the order of the report.
        reference: The system that the report tests the others against.
        config: The config that the scores were computed with.
    """
    corpora = [scores.corpus for scores in dataset_scores]
    main_corpora = [corpus for corpus in corpora if sets[corpus.name].role == "test"] or corpora
    system_results = {system.name: _describe_system(system, main_corpora) for system in systems}
    set_stats: dict[str, SetStats] = {}
    set_names = list(sets)
    for corpus_scores in sorted(
        dataset_scores, key=lambda scores: (set_names.index(scores.corpus.name), scores.corpus.language)
    ):
        corpus = corpus_scores.corpus
        metadata = sets[corpus.name]
        set_stats.setdefault(corpus.name, {"role": metadata.role, "synthetic": metadata.is_synthetic, "languages": {}})
        set_stats[corpus.name]["languages"][corpus.language] = _describe_corpus(corpus_scores, metadata)
        for name, scores in corpus_scores.scores.items():
            system_results.setdefault(name, {"role": "probe reference", "scores": {}})
            system_results[name]["scores"].setdefault(corpus.name, {})[corpus.language] = scores.to_dict()
    return {
        "format_version": FORMAT_VERSION,
        "experiment": title,
        "encoder": config.encoder.model_dump(),
        "tones": config.fsq.tones,
        "rounds": [],
        "sets": set_stats,
        "reference": reference,
        "tokenizers": system_results,
        "example": _select_example(systems, main_corpora),
    }


def _describe_corpus(corpus_scores: DatasetScores, metadata: SetMetadata) -> CorpusStats:
    corpus = corpus_scores.corpus
    return {
        "utterances": len(corpus.items),
        "hours": corpus.total_seconds / 3600,
        "speakers": len(corpus.speaker_ids),
        **corpus_scores.probe_stats,
        "paired_tests": run_paired_tests(corpus_scores.scores),
        "not_in_common": list(metadata.utt2lang.values()).count(corpus.language) - len(corpus.items),
    }


def _describe_system(system: System, corpora: Sequence[Corpus]) -> SystemResults:
    """Return the entry of `system` with its codebook usage over `corpora`, and with no scores yet."""
    all_units = np.concatenate([units for corpus in corpora for units in system.get_dedup_units(corpus).values()])
    counts = np.sort(np.unique(all_units, return_counts=True)[1])[::-1]
    ranks = []
    if len(counts):
        ranks = np.unique(np.geomspace(1, len(counts), USAGE_CURVE_POINTS).round().astype(int)).tolist()
    return {
        "role": system.role,
        "description": system.description,
        "live_units": len(counts),
        "usage": [[rank, 100 * counts[rank - 1] / len(all_units)] for rank in ranks],
        "scores": {},
    }


def _select_example(systems: Sequence[System], corpora: Sequence[Corpus]) -> UnitExample | None:
    """Select a short sentence that several speakers read. The selection does not depend on any system's units."""
    candidates = {}
    for corpus in corpora:
        for group in group_by_text(corpus.items, corpus.texts):
            key_by_speaker = {corpus.items[key].speaker: key for key in group}
            if len(key_by_speaker) > 1:
                keys = list(key_by_speaker.values())[:MAX_EXAMPLE_SPEAKERS]
                candidates[f"{corpus.name} {group[0]}"] = corpus.select_keys(keys)
    if not candidates:
        return None

    def get_sort_key(candidate_id: str) -> tuple[int, int]:
        items = list(candidates[candidate_id].items.values())
        length_error = abs(len(items[0].phones) - PREFERRED_EXAMPLE_PHONES)
        return -min(len(items), PREFERRED_EXAMPLE_SPEAKERS), length_error // EXAMPLE_PHONE_TOLERANCE

    example = candidates[min(shuffle_keys(candidates, 0), key=get_sort_key)]
    return {
        "set": example.name,
        "text": next(iter(example.texts.values())),
        "speakers": list(example.speakers.values()),
        "units": {
            system.name: [units.tolist() for units in system.get_dedup_units(example).values()] for system in systems
        },
    }
