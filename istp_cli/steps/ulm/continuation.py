"""Continuing speech prompts with a unit language model, and writing the results as units and audio."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from istp_cli.config.loader import load_config
from istp_cli.errors import ConfigError
from istp_cli.kaldi.audio import make_sample_reader, read_audio
from istp_cli.kaldi.audio_files import get_wav_filename
from istp_cli.kaldi.data_dir import load_utterances
from istp_cli.kaldi.sources import compute_audio_fingerprint
from istp_cli.kaldi.table_writer import write_units
from istp_cli.kaldi.utterance import Utterance
from istp_cli.models.metadata import WEIGHTS_FILENAME
from istp_cli.pipeline.audio_writer import write_generated_audio, write_speech_directory
from istp_cli.pipeline.output_check import check_outputs, list_audio_files
from istp_cli.pipeline.output_kinds import list_audio_file_outputs, list_speech_directory_outputs
from istp_cli.pipeline.sharding import Job
from istp_cli.progress import Progress
from istp_cli.steps.synthesis.single_speaker import SingleSpeakerTTS
from istp_cli.utils.hashing import hash_file_sampled, hash_values

PROMPTS_PER_CHUNK = 256
# Maps utterance keys to their waveforms, in order.
SynthesizeFn = Callable[[Sequence[str]], Iterator[np.ndarray]]


class ContinuationOptions(NamedTuple):
    """The options of `istp continue`.

    Attributes:
        prompt_seconds: How much of each recording is used as the prompt.
        total_seconds: The target duration of the prompt plus its continuation.
        temperature: The sampling temperature. 0 selects greedy decoding.
        seed: The seed for sampling and synthesis.
    """

    prompt_seconds: float
    total_seconds: float
    temperature: float
    seed: int


def write_continuations(
    model_dir: Path,
    overrides: Sequence[str],
    corpus: str,
    options: ContinuationOptions,
    output_table: str | None,
    audio_output: Path | None,
    is_single_file: bool,
) -> None:
    """Continue every utterance of a corpus.

    Args:
        model_dir: The unit language model, or the directory that contains it.
        overrides: KEY=VALUE overrides of the stored configs.
        corpus: The prompts: an audio file, wav.scp or data directory.
        options: The durations, temperature and seed.
        output_table: The wspecifier for the units, or None.
        audio_output: The audio file or directory to write, or None.
        is_single_file: Whether `audio_output` is an audio file.
    """
    prompts = load_utterances(corpus, load_config([], overrides).audio.channel)
    if not prompts or (is_single_file and len(prompts) > 1):
        raise ConfigError(
            f"{corpus} contains {len(prompts)} utterances. An output file takes exactly one prompt, and an output "
            "directory at least one."
        )
    if audio_output:
        wav_filenames = [get_wav_filename(prompt.key) for prompt in prompts]
        if is_single_file:
            output_files = list_audio_file_outputs(audio_output)
        else:
            output_files = list_speech_directory_outputs(audio_output, wav_filenames)
        check_outputs(output_files, list_audio_files(prompts))
    from istp_cli.inference.continuation import ContinuationGenerator

    generator = ContinuationGenerator(model_dir, overrides)
    parent_dir = generator.model_dir.resolve().parent
    units_by_key: dict[str, np.ndarray] = {}
    # Loaded before sampling, so that a missing TTS model fails early.
    synthesize_fn, sample_rate = (
        _load_synthesize_fn(parent_dir, prompts, units_by_key, overrides, options.seed) if audio_output else (None, 0)
    )
    with Progress("sampling continuations", len(prompts)) as progress:
        for start in range(0, len(prompts), PROMPTS_PER_CHUNK):
            chunk = prompts[start : start + PROMPTS_PER_CHUNK]
            waveforms = ((utterance.key, samples) for utterance, samples in read_audio(chunk))
            encoded_prompts = generator.encode_prompts(waveforms, options.prompt_seconds)
            units_by_key |= generator.generate_continuations(
                encoded_prompts, options.total_seconds, options.temperature, options.seed
            )
            progress.advance(len(chunk))
    if output_table:
        write_units(output_table, units_by_key.items())
    if audio_output is None or synthesize_fn is None:
        return
    if is_single_file:
        with Progress("synthesizing", 0):
            samples = next(synthesize_fn(list(units_by_key)))
        write_generated_audio(audio_output, samples, sample_rate)
        return
    weights_paths = (parent_dir / "u2s" / WEIGHTS_FILENAME, parent_dir / "voice" / "model.pth")
    weights_hashes = [hash_file_sampled(path) for path in weights_paths if path.exists()]
    tts_fingerprint = weights_hashes, list(overrides), options.seed, compute_audio_fingerprint(prompts)
    write_synthesized_units(audio_output, units_by_key, synthesize_fn, sample_rate, tts_fingerprint)


def write_synthesized_units(
    output_dir: Path,
    units_by_key: Mapping[str, np.ndarray],
    synthesize_fn: SynthesizeFn,
    sample_rate: int,
    tts_fingerprint: object,
) -> None:
    """Synthesize unit sequences into `output_dir`/KEY.wav and `output_dir`/wav.scp.

    Args:
        output_dir: The output directory.
        units_by_key: The unit sequences.
        synthesize_fn: Maps keys of `units_by_key` to their waveforms.
        sample_rate: The waveforms' sample rate.
        tts_fingerprint: Identifies the TTS model and its settings. Finished shards are reused while it is unchanged.
    """
    fingerprints = {key: hash_values(tts_fingerprint, units.tolist()) for key, units in units_by_key.items()}
    write_speech_directory(
        output_dir, fingerprints, lambda keys: ((samples, {}) for samples in synthesize_fn(keys)), sample_rate, Job()
    )


def _load_synthesize_fn(
    model_dir: Path,
    prompts: Sequence[Utterance],
    units_by_key: Mapping[str, np.ndarray],
    overrides: Sequence[str],
    seed: int,
) -> tuple[SynthesizeFn, int]:
    """Return a function that synthesizes entries of `units_by_key`, and its sample rate.

    A study setting uses its single-speaker TTS. A plain de-tokenizer uses each prompt as the reference.
    """
    if (model_dir / "voice").exists():
        tts = SingleSpeakerTTS(model_dir, overrides)
        return lambda keys: tts.synthesize([units_by_key[key] for key in keys], seed), tts.sample_rate
    from istp_cli.inference.synthesis import SynthesisItem, Synthesizer

    synthesizer = Synthesizer(model_dir, overrides=overrides)
    read_samples = make_sample_reader(prompts, synthesizer.sample_rate)

    def synthesize_keys(keys: Sequence[str]) -> Iterator[np.ndarray]:
        references = map(synthesizer.prepare_reference, read_samples(keys), keys)
        items = [SynthesisItem(synthesizer.prepare_units(units_by_key[key], key), next(references)) for key in keys]
        return synthesizer.synthesize(items, speed=None, seed=seed)

    return synthesize_keys, synthesizer.sample_rate
