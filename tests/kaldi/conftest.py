"""Fixtures that write audio files and data directories."""

import numpy as np
import pytest
import soundfile


@pytest.fixture(autouse=True)
def working_dir(tmp_path, monkeypatch):
    """Run every test in a directory whose name has spaces, brackets, a comma and non-ASCII characters."""
    directory = tmp_path / "my 语音 [v1] (a,b)"
    directory.mkdir()
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture
def write_file(working_dir):
    """Write text or bytes, and return the path."""

    def write_file(name, content):
        path = working_dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def write_audio(write_file):
    """Write samples, by default one second of silence, and return the path."""

    def write_audio(name, samples=None, sample_rate=16000, **options):
        path = write_file(name, b"")
        soundfile.write(path, np.zeros(sample_rate) if samples is None else samples, sample_rate, **options)
        return path

    return write_audio


@pytest.fixture
def write_data_dir(write_file, write_audio):
    """Write a data directory's tables. Its wav.scp may name `one.wav` (mono, 1 s) and `two.wav` (stereo, 2 s)."""
    write_audio("one.wav")
    write_audio("two.wav", np.tile([0.25, -0.5], (32000, 1)))

    def write_data_dir(wav_scp, directory="data", **tables):
        for name, content in tables.items():
            write_file(f"{directory}/{name}", content)
        return write_file(f"{directory}/wav.scp", wav_scp).parent

    return write_data_dir
