"""An experiment's Seed-TTS test lists: those in `generation.lists`, or lists sampled from its held-out sets."""

import itertools
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from istp_cli.errors import ConfigError, StepError
from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.audio_files import get_wav_filename, write_audio
from istp_cli.kaldi.meta_list import MetaListEntry, read_meta_list, write_meta_list
from istp_cli.kaldi.sources import compute_audio_fingerprint
from istp_cli.kaldi.utterance import Utterance
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.step import Step, run_step
from istp_cli.steps.prepare.dump_features import load_durations
from istp_cli.steps.prepare.g2p import read_phones
from istp_cli.text.language import infer_language
from istp_cli.text.scoring import get_scoring_language
from istp_cli.utils.hashing import hash_values
from istp_cli.utils.keys import group_keys_by_value, shuffle_keys

USABLE_SECONDS = (0.5, 30)
# Utterances in these duration ranges are sampled first, as in Seed-TTS.
PREFERRED_SECONDS = {"source": (2, 10), "reference": (3, 10)}
MIN_SPEECH_SECONDS = {"source": 0.3, "reference": 1.5}


@dataclass(frozen=True)
class SynthesisTestList:
    """A Seed-TTS list to synthesize and score.

    Attributes:
        name: The list's name in the results.
        path: The meta.lst file.
        output_dir: The directory for its generated audio and scores.
        step: The step that sampled the list, or None for a list from `generation.lists`.
    """

    name: str
    path: Path
    output_dir: Path
    step: Step | None = None

    @cached_property
    def pairs(self) -> list[MetaListEntry]:
        return read_meta_list(self.path)

    @cached_property
    def languages(self) -> dict[str, str]:
        return get_pair_languages(self.pairs)

    @cached_property
    def settings(self) -> dict[str, str]:
        """A hash of the list's texts and audio, for step fingerprints."""
        audio_fingerprints = [
            compute_audio_fingerprint(pair.reference for pair in self.pairs),
            compute_audio_fingerprint(pair.source for pair in self.pairs if pair.source),
            compute_audio_fingerprint(pair.ground_truth for pair in self.pairs if pair.ground_truth),
        ]
        texts = [(pair.name, pair.reference_text, pair.text) for pair in self.pairs]
        return {"list": hash_values(texts, audio_fingerprints)}


class _TranscribedUtterance(NamedTuple):
    """A held-out utterance that may serve as a source or a reference."""

    utterance: Utterance
    text: str
    speaker: str
    duration_seconds: float


def get_pair_languages(pairs: list[MetaListEntry]) -> dict[str, str]:
    """Return the scoring language of each pair's target text, by pair name.

    Args:
        pairs: The rows of a Seed-TTS list.
    """
    return {pair.name: get_scoring_language(pair.text) for pair in pairs}


def get_test_lists(experiment: Experiment, create_missing: bool = True) -> list[SynthesisTestList]:
    """Return the lists in `generation.lists`, or else one sampled list per language.

    Args:
        experiment: The experiment.
        create_missing: Whether to sample a list that is missing or stale. Otherwise such a list raises StepError.
    """
    if experiment.load_data_dir(experiment.train_set).phones is not None:
        raise ConfigError(
            f"{experiment.directory} was trained on a phones table, but Seed-TTS lists contain English or Mandarin "
            "text.\nUse istp convert --source, or pass phones to istp synthesize --text."
        )
    generation_dir = experiment.directory / "generation"
    list_paths = [Path(path) for path in experiment.config.generation.lists]
    if not list_paths:
        return _get_sampled_lists(experiment, generation_dir, create_missing)
    path_by_name = {f"{path.parent.name}_{path.stem}".lstrip("._"): path for path in list_paths}
    if len(path_by_name) < len(list_paths):
        raise ConfigError("two paths in generation.lists have the same parent directory name and stem. Rename one.")
    return [SynthesisTestList(name, path, generation_dir / name) for name, path in path_by_name.items()]


def _get_sampled_lists(experiment: Experiment, generation_dir: Path, create_missing: bool) -> list[SynthesisTestList]:
    config = experiment.config.generation
    set_names = experiment.test_sets if config.sets == "test" and experiment.test_sets else experiment.valid_sets
    split = "test" if set_names == experiment.test_sets else "valid"
    set_contents = []
    for set_name in set_names:
        data_dir = experiment.load_data_dir(set_name)
        set_contents.append((experiment.get_audio_settings(set_name), data_dir.text, data_dir.utt2spk))
    settings = {
        "pairs": config.pairs,
        "seed": config.seed,
        "sample_rate": experiment.config.u2s.mel.sample_rate,
        "sets": hash_values(set_contents),
    }
    test_lists = []
    for language in ("en", "zh"):
        output_dir = generation_dir / f"{split}_{language}"
        list_path = output_dir / "meta.lst"
        command = experiment.graph.format_command("synthesize", 0)
        step = Step(output_dir / "meta.fingerprint", (list_path,), command, settings)
        if create_missing:
            run_step(step, partial(_sample_list, experiment, set_names, language, output_dir))
        if step.require_up_to_date()["facts"]["pairs"]:
            test_lists.append(SynthesisTestList(output_dir.name, list_path, output_dir, step))
    if not test_lists:
        raise StepError(
            f"{experiment.directory} has no held-out utterances to pair: a reference needs "
            f"{MIN_SPEECH_SECONDS['reference']} s of English or Mandarin speech.\nSet generation.lists."
        )
    return test_lists


def _sample_list(experiment: Experiment, set_names: list[str], language: str, output_dir: Path) -> dict[str, Any]:
    """Write a list whose sources and references differ in text and, if possible, in speaker. Return its statistics."""
    config = experiment.config.generation
    sample_rate = experiment.config.u2s.mel.sample_rate
    candidates = _load_candidates(experiment, set_names, language)
    sources = _sample_waveforms(candidates, "source", config.pairs, config.seed, sample_rate)
    references = _sample_waveforms(candidates, "reference", config.pairs + 1, config.seed + 1, sample_rate)
    for subdirectory in ("wavs", "prompt-wavs"):
        shutil.rmtree(output_dir / subdirectory, ignore_errors=True)
    rows = []
    same_speaker_count = 0
    for index, (source_key, source_samples) in enumerate(sources.items()):
        source = candidates[source_key]
        different_text_keys = [key for key in references if candidates[key].text != source.text]
        if not different_text_keys:
            continue
        cross_speaker_keys = [key for key in different_text_keys if candidates[key].speaker != source.speaker]
        same_speaker_count += not cross_speaker_keys
        eligible_keys = cross_speaker_keys or different_text_keys
        reference_key = eligible_keys[index % len(eligible_keys)]
        source_path = f"wavs/{get_wav_filename(source_key)}"
        reference_path = f"prompt-wavs/{get_wav_filename(reference_key)}"
        write_audio(output_dir / source_path, source_samples, sample_rate)
        write_audio(output_dir / reference_path, references[reference_key], sample_rate)
        pair_name = get_wav_filename(source_key).removesuffix(".wav")
        rows.append((pair_name, candidates[reference_key].text, reference_path, source.text, source_path))
    write_meta_list(output_dir / "meta.lst", rows)
    return {
        "pairs": len(rows),
        "same_speaker": same_speaker_count,
        "speakers": len({candidates[key].speaker for key in (*sources, *references)}),
        "sets": set_names,
        "synthetic": any(map(experiment.is_synthetic, set_names)),
    }


def _load_candidates(experiment: Experiment, set_names: list[str], language: str) -> dict[str, _TranscribedUtterance]:
    """Return the utterances in `language` that have phones and a usable duration, by key."""
    min_seconds, max_seconds = USABLE_SECONDS
    candidates: dict[str, _TranscribedUtterance] = {}
    for set_name in set_names:
        data_dir = experiment.load_data_dir(set_name)
        durations = load_durations(experiment, set_name)
        phones = read_phones(experiment, set_name)
        for utterance in data_dir.utterances:
            key = utterance.key
            text = (data_dir.text or {}).get(key, "")
            if infer_language(text) == language and phones[key] and min_seconds <= durations[key] <= max_seconds:
                candidates.setdefault(
                    key, _TranscribedUtterance(utterance, text, data_dir.utt2spk[key], durations[key])
                )
    return candidates


def _sample_waveforms(
    candidates: dict[str, _TranscribedUtterance], role: str, max_count: int, seed: int, sample_rate: int
) -> dict[str, np.ndarray]:
    """Return up to `max_count` waveforms with enough speech for `role`, sampled round-robin over the speakers."""
    from istp_cli.audio.vad import VAD_FRAME_SECONDS, detect_speech

    def interleave_speakers(keys: list[str]) -> Iterator[str]:
        keys_by_speaker = group_keys_by_value({key: candidates[key].speaker for key in shuffle_keys(keys, seed)})
        key_groups = (keys_by_speaker[speaker] for speaker in shuffle_keys(keys_by_speaker, seed))
        return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*key_groups)))

    min_seconds, max_seconds = PREFERRED_SECONDS[role]
    preferred_keys = [
        key for key, candidate in candidates.items() if min_seconds <= candidate.duration_seconds <= max_seconds
    ]
    fallback_keys = list(candidates.keys() - set(preferred_keys))
    ordered_keys = [*interleave_speakers(preferred_keys), *interleave_speakers(fallback_keys)]
    waveforms = (
        (utterance.key, samples)
        for utterance, samples in read_audio((candidates[key].utterance for key in ordered_keys), sample_rate)
        if detect_speech(samples, sample_rate).sum() * VAD_FRAME_SECONDS >= MIN_SPEECH_SECONDS[role]
    )
    return dict(itertools.islice(waveforms, max_count))
