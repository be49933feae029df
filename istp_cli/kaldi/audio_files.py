"""Encoding and writing audio files, and deriving safe file names from utterance keys."""

import hashlib
import io
import re
from pathlib import Path

import numpy as np
import soundfile

from istp_cli.errors import AudioError
from istp_cli.files import write_atomically

AUDIO_FORMATS = {".wav": "WAV", ".flac": "FLAC", ".mp3": "MP3", ".ogg": "OGG"}
MAX_STEM_BYTES = 180


def encode_audio(samples: np.ndarray, sample_rate: int, suffix: str, comment: str | None = None) -> bytes:
    """Return the content of a mono audio file.

    Args:
        samples: The (num_samples,) waveform.
        sample_rate: Its sample rate in Hz.
        suffix: A key of `AUDIO_FORMATS`, which selects the format.
        comment: The file's comment tag.
    """
    stream = io.BytesIO()
    with soundfile.SoundFile(stream, "w", sample_rate, 1, format=AUDIO_FORMATS[suffix]) as audio_file:
        if comment:
            audio_file.comment = comment
        # libsndfile's Ogg writer overflows its stack on a long block.
        for start in range(0, len(samples), sample_rate):
            audio_file.write(samples[start : start + sample_rate])
    return stream.getvalue()


def check_audio_output_path(path: Path) -> None:
    """Raise `AudioError` if `path` is a directory, or has a suffix that is not in `AUDIO_FORMATS`."""
    if path.suffix.lower() not in AUDIO_FORMATS or path.is_dir():
        raise AudioError(f"cannot write audio to {path}. Name a file that ends in {', '.join(AUDIO_FORMATS)}.")


def write_audio(path: Path, samples: np.ndarray, sample_rate: int, comment: str | None = None) -> None:
    """Write a mono audio file atomically.

    Args:
        path: The output file. Its suffix selects the format.
        samples: The (num_samples,) waveform.
        sample_rate: Its sample rate in Hz.
        comment: The file's comment tag.
    """
    check_audio_output_path(path)
    # Encoded in memory, so that a full disk raises OSError.
    content = encode_audio(samples, sample_rate, path.suffix.lower(), comment)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def get_wav_filename(key: str) -> str:
    """Return `KEY.wav` for an utterance's `key`.

    Path separators, a leading dot, `%`, `|` and control characters are percent-encoded. A long key ends in a hash.
    """
    stem = re.sub(r"^\.|[/\\%|\x00-\x1f]", lambda match: f"%{ord(match[0]):02X}", key).encode()
    if len(stem) > MAX_STEM_BYTES:
        stem = stem[: MAX_STEM_BYTES - 17] + b"-" + hashlib.sha256(stem).hexdigest()[:16].encode()
    return f"{stem.decode(errors='ignore')}.wav"
