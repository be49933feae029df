"""Scores TTS and voice conversion on Seed-TTS lists: an experiment's speech (stage 9), or any directory of audio."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from istp_cli.config import GenerationConfig
from istp_cli.errors import AudioError, IstpError
from istp_cli.evaluation.result_types import (
    AudioClip,
    AudioDirectoryResults,
    AudioExample,
    GenerationResults,
    ListResults,
    U2SStats,
)
from istp_cli.evaluation.synthesis import AudioScoreTable, SynthesisScorer
from istp_cli.files import write_text
from istp_cli.kaldi.meta_list import MetaListEntry, read_meta_list
from istp_cli.kaldi.tables import read_table
from istp_cli.kaldi.utterance import Utterance
from istp_cli.metrics.bootstrap import run_paired_tests
from istp_cli.metrics.system_names import VOCODED, format_length_formula_name, format_synthesis_name
from istp_cli.pipeline.audio_writer import list_generated_utterances, write_copy_synthesis
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.sharding import Job
from istp_cli.pipeline.step import Step, load_json_output, make_file_step, run_json_step, run_step
from istp_cli.steps.synthesis.generate import get_synthesis_step
from istp_cli.steps.synthesis.test_lists import SynthesisTestList, get_pair_languages, get_test_lists
from istp_cli.steps.tokenizer.select_round import get_synthesis_rounds
from istp_cli.utils.keys import group_keys_by_value, shuffle_keys

if TYPE_CHECKING:
    from istp_cli.evaluation.scorers.runner import ScorerRunner

EXAMPLE_COUNT = 3
SCORES_PATH = Path("generation/scores.json")
SPEAKER_SCORER_SETTINGS = ("generation.speaker",)
ALL_SCORER_SETTINGS = (*SPEAKER_SCORER_SETTINGS, "generation.asr", "generation.mos", "generation.precision")
VOCODER_SETTINGS = ("u2s.mel.", "synthesis.vocoder")


@dataclass(frozen=True)
class _SynthesisSystem:
    """One system's speech for one list: the step that writes it, and the entries that it covers."""

    name: str
    step: Step
    entries: list[MetaListEntry]

    @property
    def audio_dir(self) -> Path:
        return self.step.fingerprint_path.parent

    @property
    def utterances(self) -> dict[str, Utterance]:
        return list_generated_utterances(self.audio_dir, [entry.name for entry in self.entries])


@dataclass(frozen=True)
class _ScorerStep:
    """A step that runs the scorers on `utterances`. Without `languages`, it skips ASR and MOS prediction."""

    step: Step
    utterances: Mapping[str, Utterance]
    languages: Mapping[str, str] | None


class GenerationEvaluator:
    """Scores an experiment's generated speech, beside copy synthesis of the ground truth by the same vocoder.

    Args:
        experiment: The experiment. The U2S models of its `generation.rounds` must be up to date.
        create_missing: Whether to sample the test lists if they are missing or stale, instead of raising StepError.
    """

    def __init__(self, experiment: Experiment, create_missing: bool = True) -> None:
        self._experiment = experiment
        self._rounds = get_synthesis_rounds(experiment)
        for round_index in self._rounds:
            experiment.graph.get_round(round_index).require_u2s()
        self._test_lists = get_test_lists(experiment, create_missing)
        self._command = experiment.graph.format_command("eval generation")
        inputs = [scorer_step.step for scorer_step in self._list_all_scorer_steps()]
        self._step = make_file_step(experiment.directory / SCORES_PATH, self._command, {}, inputs)

    @classmethod
    def load_current_results(cls, experiment: Experiment) -> GenerationResults | None:
        """Return the stored results of `experiment`, or None if they are missing or stale."""
        if not (experiment.directory / SCORES_PATH).exists():
            return None
        try:
            evaluator = cls(experiment, create_missing=False)
            return evaluator._add_fingerprints(load_json_output(evaluator._step))
        except IstpError:
            return None

    def compute_results(self) -> GenerationResults:
        """Return the results, running only the steps that are missing or stale."""
        self.run_scorers(Job())
        return self._add_fingerprints(run_json_step(self._step, self._build_results))

    def run_scorers(self, job: Job) -> None:
        """Run the scorers on the shard of the systems that belongs to `job`."""
        systems = [system for test_list in self._test_lists for system in self._list_systems(test_list)]
        for system in systems:
            if system.name != VOCODED:
                system.step.require_up_to_date()
        for system in systems:
            if system.name == VOCODED:
                config = self._experiment.config
                run_step(system.step, partial(write_copy_synthesis, config, system.entries, system.audio_dir))
        for scorer_step in job.select_items(self._list_all_scorer_steps()):
            run_step(scorer_step.step, partial(self._write_audio_scores, scorer_step))

    @cached_property
    def _scorers(self) -> "ScorerRunner":
        return _load_scorers(self._experiment.config.generation)

    def _add_fingerprints(self, results: GenerationResults) -> GenerationResults:
        """Add each U2S model's fingerprint to up-to-date `results`, whose step has those models as inputs.

        They are added on loading, so that a scores.json of release 0.4.0 gets them without being recomputed.
        """
        for model in results["models"]:
            model["fingerprint"] = self._experiment.graph.get_u2s_step(model["round"]).load_record()["fingerprint"]
        return results

    def _list_systems(self, test_list: SynthesisTestList) -> list[_SynthesisSystem]:
        audio_dir = test_list.output_dir / "vocoded"
        settings, _ = self._experiment.graph.get_section_settings(VOCODER_SETTINGS)
        step = Step(audio_dir / "fingerprint", (audio_dir / "wav.scp",), self._command, settings | test_list.settings)
        systems = [_SynthesisSystem(VOCODED, step, [entry for entry in test_list.pairs if entry.ground_truth])]
        for is_conversion in (False, True):
            entries = [entry for entry in test_list.pairs if entry.source or not is_conversion]
            for round_index in self._rounds:
                step = get_synthesis_step(self._experiment, round_index, test_list, is_conversion)
                systems.append(_SynthesisSystem(format_synthesis_name(round_index, is_conversion), step, entries))
        return [system for system in systems if system.entries]

    def _list_all_scorer_steps(self) -> list[_ScorerStep]:
        return [scorer_step for test_list in self._test_lists for scorer_step in self._list_scorer_steps(test_list)]

    def _list_scorer_steps(self, test_list: SynthesisTestList) -> list[_ScorerStep]:
        """Return the steps for the references, for the sources, and then for each system."""
        speaker_settings, _ = self._experiment.graph.get_section_settings(SPEAKER_SCORER_SETTINGS)
        all_settings, _ = self._experiment.graph.get_section_settings(ALL_SCORER_SETTINGS)
        scorer_steps = []
        references, sources = _get_prompt_audio(test_list.pairs)
        for filename, utterances in (("references.json", references), ("sources.json", sources)):
            step = make_file_step(test_list.output_dir / filename, self._command, speaker_settings | test_list.settings)
            scorer_steps.append(_ScorerStep(step, utterances, None))
        for system in self._list_systems(test_list):
            step = make_file_step(system.audio_dir.with_suffix(".json"), self._command, all_settings, [system.step])
            scorer_steps.append(_ScorerStep(step, system.utterances, test_list.languages))
        return scorer_steps

    def _write_audio_scores(self, scorer_step: _ScorerStep) -> None:
        path = scorer_step.step.outputs[0]
        label = f"{path.parent.name}/{path.stem}"
        audio_scores = self._scorers.score_audio(scorer_step.utterances, scorer_step.languages, label)
        write_text(path, json.dumps(audio_scores, ensure_ascii=False))

    def _build_results(self) -> GenerationResults:
        config = self._experiment.config
        train_set = self._experiment.u2s_sets[0]
        return {
            "rounds": self._rounds,
            "models": [self._describe_model(round_index) for round_index in self._rounds],
            "trained_on": train_set,
            "synthetic": self._experiment.is_synthetic(train_set),
            "synthesis": config.synthesis.model_dump(),
            "speaker_scorer": config.generation.speaker,
            "mos_scorer": config.generation.mos,
            "lists": [results for test_list in self._test_lists for results in self._score_list(test_list)],
        }

    def _describe_model(self, round_index: int) -> U2SStats:
        record = self._experiment.graph.get_u2s_step(round_index).load_record()
        stats = {"round": round_index, "seconds": record["seconds"], "upsampling": record["settings"]["u2s.upsampling"]}
        return cast(U2SStats, stats | record["facts"])

    def _score_list(self, test_list: SynthesisTestList) -> Iterator[ListResults]:
        """Yield the results for each language of `test_list`."""
        references, sources, *score_tables = (
            json.loads(scorer_step.step.outputs[0].read_bytes()) for scorer_step in self._list_scorer_steps(test_list)
        )
        scored_systems = list(zip(self._list_systems(test_list), score_tables, strict=True))
        entry_by_name = {entry.name: entry for entry in test_list.pairs}
        for language, names in group_keys_by_value(test_list.languages).items():
            scorer = SynthesisScorer([entry_by_name[name] for name in names], language, references, sources)
            scores = {system.name: scorer.score_speech(table) for system, table in scored_systems}
            if sources:
                formula_seconds = self._read_formula_durations(test_list)
                scores[format_length_formula_name(self._rounds[-1])] = scorer.score_durations(formula_seconds)
            # Sampled at random, so that the examples are not selected by their scores.
            example_names = shuffle_keys(names, 0)[:EXAMPLE_COUNT]
            results: ListResults = {
                "name": test_list.name,
                "language": language,
                "pairs": len(names),
                "asr": self._experiment.config.generation.get_asr_model(language),
                "systems": {name: system_scores.to_dict() for name, system_scores in scores.items()},
                "paired_tests": run_paired_tests(scores),
                "examples": [self._build_example(entry_by_name[name], scored_systems) for name in example_names],
            }
            sampling_stats = test_list.step.load_record()["facts"] if test_list.step else {}
            yield cast(ListResults, {**sampling_stats, **results})

    def _read_formula_durations(self, test_list: SynthesisTestList) -> dict[str, float]:
        """Read the seconds that the length formula gave each conversion of the last round."""
        step = get_synthesis_step(self._experiment, self._rounds[-1], test_list, is_conversion=True)
        return {name: float(seconds) for name, seconds in read_table(step.outputs[1]).items()}

    def _build_example(
        self, entry: MetaListEntry, scored_systems: Sequence[tuple[_SynthesisSystem, AudioScoreTable]]
    ) -> AudioExample:
        clips = [
            AudioClip(name=role, file=utterance.source)
            for role, utterance in (("source", entry.source), ("reference", entry.reference))
            if utterance
        ]
        clips += [
            AudioClip(name=system.name, file=system.utterances[entry.name].source, heard=table[entry.name]["heard"])
            for system, table in scored_systems
            if entry.name in table
        ]
        for clip in clips:
            # A relative path stays valid if the experiment is moved.
            clip["file"] = clip["file"].removeprefix(f"{self._experiment.directory}/")
        return {"text": entry.text, "clips": clips}


def score_audio_directory(meta_list: Path, audio_dir: Path, config: GenerationConfig) -> AudioDirectoryResults:
    """Score any system's speech for a Seed-TTS list, by language.

    Args:
        meta_list: The list.
        audio_dir: A directory with NAME.wav for each entry of the list.
        config: The scorers to use.
    """
    entry_by_name = {entry.name: entry for entry in read_meta_list(meta_list)}
    entries = list(entry_by_name.values())
    utterances = list_generated_utterances(audio_dir, entry_by_name)
    languages = get_pair_languages(entries)
    missing_paths = [utterance.source for utterance in utterances.values() if not Path(utterance.source).is_file()]
    if missing_paths:
        raise AudioError(
            f"{len(missing_paths)} rows of {meta_list} have no audio file, such as {missing_paths[0]}. "
            "Synthesize them, or remove those rows."
        )
    scorers = _load_scorers(config)
    audio_scores = scorers.score_audio(utterances, languages, str(audio_dir))
    references, sources = _get_prompt_audio(entries)
    reference_scores = scorers.score_audio(references, None, "references")
    source_scores = scorers.score_audio(sources, None, "sources")
    scores_by_language = {}
    for language, names in group_keys_by_value(languages).items():
        scorer = SynthesisScorer([entry_by_name[name] for name in names], language, reference_scores, source_scores)
        scores = scorer.score_speech(audio_scores)
        scores_by_language[language] = scores.to_dict() | {"asr": config.get_asr_model(language)}
    return {"speaker_scorer": config.speaker, "mos_scorer": config.mos, "languages": scores_by_language}


def _get_prompt_audio(entries: Sequence[MetaListEntry]) -> tuple[dict[str, Utterance], dict[str, Utterance]]:
    """Return the reference audio and the source audio of `entries`, by entry name."""
    references = {entry.name: entry.reference for entry in entries}
    return references, {entry.name: entry.source for entry in entries if entry.source}


def _load_scorers(config: GenerationConfig) -> "ScorerRunner":
    # Imported lazily: reading stored scores needs none of the scorers' libraries.
    from istp_cli.evaluation.scorers.runner import ScorerRunner

    return ScorerRunner(config)
