"""The forms of audio that the Python API accepts, converted to mono float32 samples."""

import os
import tempfile
from collections.abc import Mapping
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np

from istp_cli.errors import AudioError
from istp_cli.kaldi.audio import MAX_ARRAY_CHANNELS, convert_samples, read_audio
from istp_cli.kaldi.utterance import Utterance

# Float samples overshoot 1 after filtering or mixing, but never by this much.
MAX_FLOAT_PEAK = 64


def is_batch(audio: Any, sample_rate: int | None) -> bool:
    """Return whether `audio` is a list or tuple of recordings. With a `sample_rate`, an empty list is one recording."""
    if not isinstance(audio, list | tuple) or _is_samples_and_rate(audio):
        return False
    if not audio:
        return sample_rate is None
    first_item = audio[0]
    # The `tolist()` of a (samples, channels) array.
    is_frame = (
        isinstance(first_item, list | tuple)
        and 0 < len(first_item) <= MAX_ARRAY_CHANNELS
        and _is_scalar(first_item[0])
        and len(audio) > len(first_item)
        and all(isinstance(frame, list | tuple) and len(frame) == len(first_item) for frame in audio)
    )
    return not (_is_scalar(first_item) or is_frame)


def load_samples(audio: Any, sample_rate: int | None, target_rate: int, channel: int | None) -> np.ndarray:
    """Return one recording as mono float32 samples.

    Args:
        audio: A path, a file's bytes, a binary file object, a Hugging Face audio dict, a lhotse cut or recording,
            a torchcodec decoder, a `(samples, sample_rate)` tuple, or samples as an array, a tensor or a list.
        sample_rate: The sample rate in Hz of a bare array, tensor or list.
        target_rate: The sample rate in Hz of the result.
        channel: The channel to read from a multichannel file, or None to average the channels.
    """
    if isinstance(audio, Mapping):
        if audio.get("array") is not None and audio.get("sampling_rate"):
            return convert_samples(convert_to_array(audio["array"]), audio["sampling_rate"], target_rate)
        if not (audio.get("bytes") or audio.get("path")):
            raise AudioError(
                f"the audio dict has the keys {list(audio)}. Give `array` and `sampling_rate`, or `bytes`, or `path`."
            )
        audio = audio.get("bytes") or audio["path"]
    if isinstance(audio, str | os.PathLike):
        if not Path(audio).is_file():
            raise AudioError(f"{audio} is not a file. Name an audio file, or give samples and their sample_rate.")
        return _read_file(Path(audio).absolute(), target_rate, channel)
    if hasattr(audio, "read") or isinstance(audio, bytes | bytearray | memoryview):
        return _decode_bytes(audio, target_rate, channel)
    if hasattr(audio, "get_all_samples"):
        decoded = audio.get_all_samples()
        return convert_samples(convert_to_array(decoded.data).T, decoded.sample_rate, target_rate)
    if hasattr(audio, "load_audio"):
        return convert_samples(audio.load_audio(), audio.sampling_rate, target_rate)
    has_rate_in_tuple = _is_samples_and_rate(audio)
    if has_rate_in_tuple:
        audio, sample_rate = audio
    if sample_rate is None:
        raise AudioError(
            "the samples have no rate. Give it in Hz: (samples, 16000), or encode(samples, sample_rate=16000)."
        )
    samples = convert_to_array(audio)
    _check_shape(samples.shape, is_tensor=_is_tensor(audio), has_rate_in_tuple=has_rate_in_tuple)
    return convert_samples(samples, int(sample_rate), target_rate)


def convert_to_array(samples: Any) -> np.ndarray:
    """Return `samples` as an array whose dtype gives their scale, even if it was wider than their bit depth."""
    if _is_tensor(samples):
        samples = (samples.float() if samples.is_floating_point() else samples).numpy(force=True)
    try:
        array = np.asarray(samples)
    except ValueError:
        raise AudioError("the samples have rows of unequal length. Give encode() a list of recordings.") from None
    if array.dtype != np.int32 and array.dtype.kind != "f":
        return array
    peak = max(-float(array.min(initial=0)), float(array.max(initial=0)))
    # Kaldi's convention keeps the 16-bit scale in floats.
    if peak <= 2**15 and (array.dtype == np.int32 or peak > MAX_FLOAT_PEAK):
        return array.astype(np.float32) / 2**15
    # Quiet 16-bit or 24-bit audio that was scaled up to 32 bits has a zero low byte.
    if array.dtype == np.int32 and peak <= 2**23 and (array & 0xFF).any():
        return array.astype(np.float32) / 2**23
    return array


def _check_shape(shape: tuple[int, ...], is_tensor: bool, has_rate_in_tuple: bool) -> None:
    """Reject a shape that may be a batch, whose rows must not be averaged as channels."""
    if len(shape) < 2 or (len(shape) == 2 and min(shape) <= 1):
        return
    if len(shape) == 2:
        is_channels_last = shape[1] <= shape[0]
        is_stereo = min(shape) == 2 and (is_channels_last or has_rate_in_tuple or not is_tensor)
        if is_stereo or (is_channels_last and not is_tensor):
            return
    raise AudioError(
        f"the samples have the shape {shape}, which may be a batch or the channels of one recording.\n"
        "For a batch, call encode_batch(waveforms, lengths) or give a list of recordings. "
        "For channels, average them first, or give a (samples, channels) NumPy array."
    )


def _read_file(path: Path, target_rate: int, channel: int | None) -> np.ndarray:
    utterance = Utterance(path.name, path.name, str(path), channel=channel, channel_if_stereo=True)
    ((_, samples),) = read_audio([utterance], target_rate)
    return samples


def _decode_bytes(source: Any, target_rate: int, channel: int | None) -> np.ndarray:
    try:
        content = source.read() if hasattr(source, "read") else source
    except UnicodeDecodeError:
        content = ""
    if isinstance(content, str):
        raise AudioError('the audio file is open in text mode. Open it with "rb".')
    # A temporary file gives bytes the same decoders and truncation checks as paths.
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "<bytes>")
        path.write_bytes(content)
        try:
            return _read_file(path, target_rate, channel)
        except AudioError as error:
            raise AudioError(str(error).replace(str(path), f"the input of {len(content)} bytes")) from None


def _is_samples_and_rate(audio: Any) -> bool:
    return isinstance(audio, tuple) and len(audio) == 2 and not _is_scalar(audio[0]) and _is_scalar(audio[1])


def _is_scalar(value: object) -> bool:
    return isinstance(value, Number) or getattr(value, "ndim", None) == 0


def _is_tensor(value: object) -> bool:
    # This package never imports torch.
    return hasattr(value, "is_floating_point")
