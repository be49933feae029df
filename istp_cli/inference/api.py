"""The Python API."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, NamedTuple, ParamSpec, Protocol, TypeVar, cast, overload

import numpy as np
import torch
from numpy.typing import ArrayLike

from istp_cli.errors import AudioError, ConfigError, ModelError
from istp_cli.inference.fork import make_fork_safe
from istp_cli.inference.s2u import SpeechToUnit
from istp_cli.inference.streaming import StreamingModel, UnitStream
from istp_cli.inference.t2u import TextToUnit
from istp_cli.kaldi import audio_input
from istp_cli.kaldi.audio_files import write_audio
from istp_cli.models.manifest import download_if_remote, get_bundled_model, is_bundled
from istp_cli.models.metadata import WEIGHTS_FILENAME
from istp_cli.utils import units
from istp_cli.utils.frames import SAMPLE_RATE
from istp_cli.utils.hashing import hash_file_sampled

if TYPE_CHECKING:
    from istp_cli.inference.synthesis import Synthesizer


class AudioCut(Protocol):
    """A lhotse cut or recording."""

    @property
    def sampling_rate(self) -> int: ...
    def load_audio(self) -> Any: ...


class AudioDecoder(Protocol):
    """A torchcodec decoder, which `datasets` returns for a decoded audio column."""

    def get_all_samples(self) -> Any: ...


# Audio that carries its sample rate. A mapping is a Hugging Face audio dict, and a tuple is `(samples, sample_rate)`.
Audio = str | os.PathLike[str] | bytes | BinaryIO | Mapping[str, Any] | AudioCut | AudioDecoder | tuple[ArrayLike, int]
Recording = Audio | np.ndarray | torch.Tensor
Recordings = Iterable[Recording | Sequence[float]]
Device = str | torch.device | None
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class Speech(NamedTuple):
    """Mono samples and their rate in Hz."""

    samples: np.ndarray
    sample_rate: int

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the samples to `path` as WAV, FLAC, MP3 or Ogg, according to its suffix."""
        write_audio(Path(path), self.samples, self.sample_rate)


class TimedUnits(NamedTuple):
    """Units, with the start and end of each in seconds."""

    units: list[int]
    starts: list[float]
    ends: list[float]


def _isolate_from_caller(method: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Make a tokenizer's `method` fork-safe, and disable the caller's autocast, which would change the units."""

    @wraps(method)
    def call_method(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        with torch.autocast(cast("Tokenizer", args[0]).device.type, enabled=False):
            return method(*args, **kwargs)

    return make_fork_safe(call_method)


class Tokenizer:
    """A stored S2U, with its T2U and its de-tokenizer loaded on first use. `load_tokenizer` builds one."""

    @make_fork_safe
    def __init__(self, model: Path, overrides: Sequence[str] = (), device: Device = None) -> None:
        self._s2u = SpeechToUnit(model, overrides=overrides, device=device)
        # Resolved, since the working directory or the link exp/latest may change before a later load.
        self._model_dir = download_if_remote(model).resolve()
        self._overrides = tuple(overrides)
        self._weight_hashes = _hash_weights(self._s2u.model_dir.resolve())

    def __reduce__(self) -> tuple[Callable[..., "Tokenizer"], tuple]:
        """Pickle a reference to the model: prepacked weights cannot be pickled, and depend on the processor.

        `datasets` keys its cache by these bytes, so they change with the weights, and never with use.
        """
        model = self._model_dir.name if is_bundled(self._model_dir) else self._model_dir
        return _restore_tokenizer, (model, self._overrides, str(self.device), self._weight_hashes)

    @property
    def device(self) -> torch.device:
        """The device of the models, and of the outputs of `encode_batch`."""
        return self._s2u.device

    @property
    def num_units(self) -> int:
        """The vocabulary size: every unit id is below it."""
        return self._s2u.metadata.num_units

    @property
    def active_units(self) -> list[int]:
        """The sorted unit ids that the tokenizer can emit, for a dense language model vocabulary."""
        return self._s2u.metadata.active_units

    # A str is also an iterable of paths, so the overloads for one recording come first.
    @overload
    def encode(  # type: ignore[overload-overlap]
        self, audio: Recording, sample_rate: int | None = None, dedup: bool = False, *, times: Literal[False] = False
    ) -> list[int]: ...
    @overload
    def encode(  # type: ignore[overload-overlap]
        self, audio: Recording, sample_rate: int | None = None, dedup: bool = False, *, times: Literal[True]
    ) -> TimedUnits: ...
    @overload
    def encode(
        self, audio: Recordings, sample_rate: int | None = None, dedup: bool = False, *, times: Literal[False] = False
    ) -> list[list[int]]: ...
    @overload
    def encode(
        self, audio: Recordings, sample_rate: int | None = None, dedup: bool = False, *, times: Literal[True]
    ) -> list[TimedUnits]: ...
    @overload
    def encode(
        self, audio: Sequence[float], sample_rate: int, dedup: bool = False, *, times: Literal[False] = False
    ) -> list[int]: ...
    @overload
    def encode(
        self, audio: Sequence[float], sample_rate: int, dedup: bool = False, *, times: Literal[True]
    ) -> TimedUnits: ...
    @_isolate_from_caller
    def encode(self, audio: Any, sample_rate: int | None = None, dedup: bool = False, *, times: bool = False) -> Any:
        """Return the units of a recording, or a list of them for a batch.

        Args:
            audio: A path, bytes, a binary file object, a Hugging Face audio dict or decoder, a lhotse cut, or
                samples. A list, a tuple or another iterable of these is a batch.
            sample_rate: The rate in Hz of samples that carry none.
            dedup: Collapse repeated units. Otherwise there is one unit for each frame.
            times: Return `TimedUnits`, with each unit's start and end in seconds.
        """
        audio = _convert_iterable_to_list(audio)
        is_batch = audio_input.is_batch(audio, sample_rate)
        durations = []

        def read_recording(recording: Any) -> np.ndarray:
            samples = self._load_samples(recording, sample_rate=sample_rate)
            durations.append(len(samples) / SAMPLE_RATE)
            return samples

        outputs: list = []
        for index, frames in enumerate(self._s2u.tokenize_audio(map(read_recording, audio if is_batch else [audio]))):
            unit_ids, lengths = units.dedup_with_durations(frames) if dedup else (frames, np.ones(len(frames)))
            end_seconds = lengths.cumsum() * self._s2u.metadata.unit_seconds
            boundaries = np.append(0, end_seconds).clip(max=durations[index]).round(6)
            timed_units = TimedUnits(unit_ids.tolist(), boundaries[:-1].tolist(), boundaries[1:].tolist())
            outputs.append(timed_units if times else timed_units.units)
        return outputs if is_batch else outputs[0]

    @make_fork_safe
    def encode_batch(
        self,
        waveforms: torch.Tensor | np.ndarray,
        lengths: torch.Tensor | np.ndarray | Sequence[int] | None = None,
        sample_rate: int = SAMPLE_RATE,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Tokenize a padded batch. The padding does not affect the units.

        Args:
            waveforms: Mono samples of shape `(batch, samples)`, on any device.
            lengths: Each row's number of valid samples, `(batch,)`. By default every row is unpadded.
            sample_rate: The rate of `waveforms` in Hz.

        Returns:
            The int64 units `(batch, frames)`, padded with 0, and their lengths `(batch,)`, on the tokenizer's device.
        """
        if not isinstance(waveforms, torch.Tensor | np.ndarray) or waveforms.ndim != 2:
            actual = tuple(waveforms.shape) if hasattr(waveforms, "shape") else type(waveforms).__name__
            raise AudioError(f"waveforms is {actual}. Give a (batch, samples) tensor, or give encode() a list.")
        batch_size, num_samples = waveforms.shape
        sample_counts = torch.as_tensor([num_samples] * batch_size if lengths is None else lengths).tolist()
        if np.shape(sample_counts) != (batch_size,) or not all(
            isinstance(count, int) and 0 <= count <= num_samples for count in sample_counts
        ):
            raise AudioError(f"lengths is {sample_counts}. Give {batch_size} integers from 0 to {num_samples}.")
        rows = self.encode([(row[:count], sample_rate) for row, count in zip(waveforms, sample_counts, strict=True)])
        unit_lengths = torch.tensor([len(row) for row in rows], dtype=torch.int64)
        padded_units = torch.zeros(batch_size, max(map(len, rows), default=0), dtype=torch.int64)
        for index, row in enumerate(rows):
            padded_units[index, : len(row)] = torch.tensor(row, dtype=torch.int64)
        return padded_units.to(self.device), unit_lengths.to(self.device)

    def create_stream(self, sample_rate: int = SAMPLE_RATE) -> UnitStream:
        """Start tokenizing one utterance incrementally. `sample_rate` is that of the audio to be pushed, in Hz."""
        return UnitStream(StreamingModel(self._s2u), sample_rate)

    @_isolate_from_caller
    def encode_text(self, text: str) -> list[int]:
        """Return the deduplicated units that the T2U predicts for `text`."""
        t2u = self._t2u
        input_name = _describe_text(text)
        phones = t2u.phonemize_text(text, input_name)
        t2u.validate_phones(phones, input_name)
        return t2u.predict_units_or_raise([phones], input_name)[0].tolist()

    @overload
    def synthesize(self, text: str, reference: Audio, speed: float | None = None, seed: int = 0) -> Speech: ...
    @overload
    def synthesize(
        self, text: list[str], reference: Audio | Iterable[Audio], speed: float | None = None, seed: int = 0
    ) -> list[Speech]: ...
    def synthesize(self, text: Any, reference: Any, speed: float | None = None, seed: int = 0) -> Any:
        """Synthesize a text in the voice of a reference. A list of texts gives a list of `Speech`.

        Args:
            text: One text, or a list.
            reference: A recording of the target speaker, or a list with one for each text.
            speed: A speaking rate that replaces the reference's.
            seed: Seeds the de-tokenizer's noise.
        """

        def prepare_input(sentence: str) -> list[np.ndarray]:
            return self._synthesizer.prepare_text(sentence, _describe_text(sentence))

        return self._synthesize_inputs(text, isinstance(text, list), prepare_input, reference, speed, seed)

    @overload
    def convert(  # type: ignore[overload-overlap]
        self, source: Audio, reference: Audio, speed: float | None = None, seed: int = 0
    ) -> Speech: ...
    @overload
    def convert(
        self, source: Iterable[Audio], reference: Audio | Iterable[Audio], speed: float | None = None, seed: int = 0
    ) -> list[Speech]: ...
    def convert(self, source: Any, reference: Any, speed: float | None = None, seed: int = 0) -> Any:
        """Convert a recording to the voice of a reference. A list of recordings gives a list of `Speech`.

        Args:
            source: One recording, or a list.
            reference: A recording of the target speaker, or a list with one for each source.
            speed: A speaking rate that replaces the reference's.
            seed: Seeds the de-tokenizer's noise.
        """

        def prepare_input(audio: Audio) -> list[np.ndarray]:
            return self._synthesizer.prepare_audio(self._load_samples(audio), _describe_audio(audio))

        source = _convert_iterable_to_list(source)
        return self._synthesize_inputs(
            source, audio_input.is_batch(source, None), prepare_input, reference, speed, seed
        )

    def decode(
        self, units: Sequence[int], reference: Audio, speed: float | None = None, seed: int = 0, from_text: bool = False
    ) -> Speech:
        """Synthesize units in the voice of a reference.

        Args:
            units: The output of `encode`, or with `from_text`, of `encode_text`.
            reference: A recording of the target speaker.
            speed: A speaking rate that replaces the reference's.
            seed: Seeds the de-tokenizer's noise.
            from_text: Whether `units` come from the T2U.
        """

        def prepare_input(unit_ids: Sequence[int]) -> list[np.ndarray]:
            return self._synthesizer.prepare_units(unit_ids, "the input", from_text)

        return self._synthesize_inputs(units, False, prepare_input, reference, speed, seed)

    @_isolate_from_caller
    def _synthesize_inputs(
        self,
        content: Any,
        is_batch: bool,
        prepare_fn: Callable[[Any], list[np.ndarray]],
        reference: Any,
        speed: float | None,
        seed: int,
    ) -> Any:
        from istp_cli.inference.synthesis import SynthesisItem

        synthesizer = self._synthesizer
        inputs = content if is_batch else [content]
        reference = _convert_iterable_to_list(reference)
        references = [
            synthesizer.prepare_reference(self._load_samples(audio, synthesizer.sample_rate), _describe_audio(audio))
            for audio in (reference if audio_input.is_batch(reference, None) else [reference])
        ]
        if len(references) not in (1, len(inputs)):
            raise ConfigError(
                f"there are {len(references)} references for {len(inputs)} inputs. Give one for each, or one for all."
            )
        items = [
            SynthesisItem(prepare_fn(value), references[index % len(references)]) for index, value in enumerate(inputs)
        ]
        outputs = [Speech(samples, synthesizer.sample_rate) for samples in synthesizer.synthesize(items, speed, seed)]
        return outputs if is_batch else outputs[0]

    def _load_samples(self, audio: Any, target_rate: int = SAMPLE_RATE, sample_rate: int | None = None) -> np.ndarray:
        return audio_input.load_samples(audio, sample_rate, target_rate, self._s2u.metadata.config.audio.channel)

    @cached_property
    def _synthesizer(self) -> "Synthesizer":
        from istp_cli.inference.synthesis import Synthesizer

        return Synthesizer(self._model_dir, overrides=self._overrides, s2u=self._s2u, device=self.device)

    @cached_property
    def _t2u(self) -> TextToUnit:
        t2u = TextToUnit(self._model_dir, overrides=self._overrides, device=self.device)
        t2u.metadata.check_tokenizer_match(t2u.model_dir, self._s2u.metadata.units_from, self._s2u.model_dir)
        return t2u


def _describe_text(text: str) -> str:
    return f"the text {text[:40]!r}"


def _describe_audio(audio: Audio) -> str:
    return str(audio) if isinstance(audio, str | os.PathLike) else "that was given in memory"


def _convert_iterable_to_list(audio: Any) -> Any:
    """Return a collection such as a `CutSet`, a `datasets` column or a generator as a list, and all else unchanged."""
    is_recording = isinstance(audio, str | bytes | bytearray | memoryview | Mapping | tuple)
    if is_recording or hasattr(audio, "read") or hasattr(audio, "__array__") or not isinstance(audio, Iterable):
        return audio
    return list(audio)


def _hash_weights(s2u_dir: Path) -> dict[str, str]:
    """Return a hash of the weights in `s2u_dir` and of the components beside it, by component."""
    directories = {component: s2u_dir.with_name(component) for component in ("t2u", "u2s")} | {"s2u": s2u_dir}
    paths = {component: directory / WEIGHTS_FILENAME for component, directory in directories.items()}
    return {component: hash_file_sampled(path) for component, path in paths.items() if path.exists()}


def _restore_tokenizer(
    model: str | Path, overrides: Sequence[str], device: str, weight_hashes: Mapping[str, str]
) -> Tokenizer:
    """Unpickle a tokenizer. `model` is a bundled model's name, or a directory."""
    tokenizer = Tokenizer(get_bundled_model(model) if isinstance(model, str) else model, overrides, device)
    if (actual_hash := tokenizer._weight_hashes["s2u"]) != weight_hashes["s2u"]:
        raise ModelError(
            f"the weights of {model} have the hash {actual_hash}, but had {weight_hashes['s2u']} when the pickled "
            "tokenizer was loaded, so its units would differ. Restore that model, or call load_tokenizer again."
        )
    return tokenizer


def load_tokenizer(
    model: str | os.PathLike[str] | None = None, overrides: Sequence[str] = (), device: Device = None
) -> Tokenizer:
    """Load a tokenizer.

    Args:
        model: A bundled model's name, a packed model's directory or hub name, or a round directory such as
            exp/demo/round4. The default is the bundled `mini-en-zh`.
        overrides: Config overrides, such as `encoder.precision=fp32`.
        device: `cpu`, `cuda` or `cuda:N`. The default is torch's current GPU if there is one.

    Raises:
        ConfigError: If `device` is not available.
    """
    return Tokenizer(get_bundled_model() if model is None else download_if_remote(Path(model)), overrides, device)
