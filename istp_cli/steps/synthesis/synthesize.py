"""Synthesizing requests (text, audio or units, each with a reference voice) into audio files."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.sources import compute_audio_fingerprint
from istp_cli.kaldi.utterance import Utterance
from istp_cli.models.metadata import WEIGHTS_FILENAME
from istp_cli.pipeline.audio_writer import write_generated_audio, write_speech_directory
from istp_cli.pipeline.output_check import check_outputs, list_audio_files
from istp_cli.pipeline.output_kinds import list_audio_file_outputs
from istp_cli.pipeline.sharding import Job
from istp_cli.progress import Progress
from istp_cli.utils.hashing import hash_file_sampled, hash_values

if TYPE_CHECKING:
    from istp_cli.inference.synthesis import SynthesisItem, Synthesizer
    from istp_cli.models.u2s.base import VoiceReference

REFERENCE_CACHE_SIZE = 256


@dataclass(frozen=True)
class SynthesisRequest:
    """The inputs of one output file.

    Attributes:
        content: The text, source utterance or units to synthesize.
        reference: The utterance that provides the voice and the speaking rate.
        input_name: The name of `content` in error messages.
    """

    content: str | Utterance | np.ndarray
    reference: Utterance
    input_name: str

    def compute_fingerprint(self) -> str:
        """Return a hash of the content and the reference audio."""
        content = self.content
        if isinstance(content, Utterance):
            content = compute_audio_fingerprint([content])
        serializable_content = content if isinstance(content, str) else content.tolist()
        return hash_values(serializable_content, compute_audio_fingerprint([self.reference]))


@dataclass(frozen=True)
class SynthesisOptions:
    """Options that apply to all requests. The field names are hashed into shard fingerprints.

    Attributes:
        speed: The speaking rate relative to the training speakers' mean, or None for the reference's rate.
        seed: The seed of the flow's initial noise.
        units_from_text: Whether unit inputs were predicted by a T2U rather than extracted from audio.
    """

    speed: float | None = None
    seed: int = 0
    units_from_text: bool = False


def synthesize_to_file(
    synthesizer: "Synthesizer", request: SynthesisRequest, output_path: Path, options: SynthesisOptions
) -> None:
    """Synthesize one request into an audio file.

    Args:
        synthesizer: The loaded models.
        request: The content and its reference.
        output_path: The audio file. Its suffix selects the format.
        options: The speed and seed.
    """
    check_outputs(list_audio_file_outputs(output_path), list_audio_files(_iter_input_utterances([request])))
    with Progress("synthesizing", 0):
        ((samples, _),) = _RequestProcessor(synthesizer, {"": request}, options).synthesize([""])
    write_generated_audio(output_path, samples, synthesizer.sample_rate)


def synthesize_to_directory(
    synthesizer: "Synthesizer",
    requests: Mapping[str, SynthesisRequest],
    output_dir: Path,
    options: SynthesisOptions,
    job: Job,
) -> dict[str, dict[str, float]] | None:
    """Synthesize requests into `output_dir`/KEY.wav and `output_dir`/wav.scp.

    Args:
        synthesizer: The loaded models.
        requests: The requests by key.
        output_dir: The output directory.
        options: The speed and seed.
        job: The job whose shards this process synthesizes.

    Returns:
        Each key's statistics (`formula_seconds`), or None if other jobs have not finished.
    """
    settings = synthesizer.metadata.config.model_dump(include={"synthesis", "decode", "encoder", "prosody"})
    weights_hash = hash_file_sampled(synthesizer.model_dir / WEIGHTS_FILENAME)
    model_fingerprint = hash_values(weights_hash, settings, vars(options))
    fingerprints = {key: (model_fingerprint, request.compute_fingerprint()) for key, request in requests.items()}
    processor = _RequestProcessor(synthesizer, requests, options)
    input_utterances = _iter_input_utterances(requests.values())
    return write_speech_directory(
        output_dir, fingerprints, processor.synthesize, synthesizer.sample_rate, job, input_utterances
    )


def format_utterance_name(utterance: Utterance) -> str:
    """Return an utterance's name for error messages: its key and table line, or its path.

    Args:
        utterance: The utterance.
    """
    return f"{utterance.key} ({utterance.origin})" if utterance.origin else utterance.source


class _RequestProcessor:
    """Reads and synthesizes requests by key, with an LRU cache of prepared references."""

    def __init__(
        self, synthesizer: "Synthesizer", requests: Mapping[str, SynthesisRequest], options: SynthesisOptions
    ) -> None:
        self._synthesizer = synthesizer
        self._requests = requests
        self._options = options
        # A list uses the same audio under many keys. The first utterance with that audio is its cache key.
        self._first_utterance_by_audio: dict[Utterance, Utterance] = {}
        self._load_cached_reference = lru_cache(REFERENCE_CACHE_SIZE)(self._load_reference)

    def synthesize(self, keys: Sequence[str]) -> Iterator[tuple[np.ndarray, dict[str, float]]]:
        """Return the waveform and the statistics of each of `keys`, in order."""
        requests = [self._requests[key] for key in keys]
        source_audio = read_audio(request.content for request in requests if isinstance(request.content, Utterance))
        items = [self._prepare_item(request, source_audio) for request in requests]
        frame_rate = self._synthesizer.mel_config.frame_rate
        stats = [{"formula_seconds": _compute_formula_frames(item) / frame_rate} for item in items]
        return zip(self._synthesizer.synthesize(items, self._options.speed, self._options.seed), stats, strict=True)

    def _prepare_item(
        self, request: SynthesisRequest, source_audio: Iterator[tuple[Utterance, np.ndarray]]
    ) -> "SynthesisItem":
        from istp_cli.inference.synthesis import SynthesisItem

        audio = replace(request.reference, key="", recording="", origin="")
        reference = self._load_cached_reference(self._first_utterance_by_audio.setdefault(audio, request.reference))
        if isinstance(request.content, str):
            segments = self._synthesizer.prepare_text(request.content, request.input_name)
        elif isinstance(request.content, Utterance):
            _, samples = next(source_audio)
            segments = self._synthesizer.prepare_audio(samples, request.input_name)
        else:
            from_text = self._options.units_from_text
            segments = self._synthesizer.prepare_units(request.content, request.input_name, from_text)
        return SynthesisItem(segments, reference)

    def _load_reference(self, utterance: Utterance) -> "VoiceReference":
        ((_, samples),) = read_audio([utterance], self._synthesizer.sample_rate)
        return self._synthesizer.prepare_reference(samples, format_utterance_name(utterance))


def _iter_input_utterances(requests: Iterable[SynthesisRequest]) -> Iterator[Utterance]:
    for request in requests:
        if isinstance(request.content, Utterance):
            yield request.content
        yield request.reference


def _compute_formula_frames(item: "SynthesisItem") -> float:
    """Return the paper's length estimate: the reference's frames per unit, times the item's unit count."""
    unit_count = sum(len(unit_inputs) - 1 for unit_inputs in item.segments)
    return item.reference.num_speech_frames / (len(item.reference.unit_inputs) - 1) * unit_count
