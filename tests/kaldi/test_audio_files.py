"""Writing audio files, and deriving their names from keys."""

import numpy as np
import pytest
import soundfile

from istp_cli.kaldi import audio_files
from istp_cli.kaldi.audio_files import AUDIO_FORMATS, get_wav_filename


def test_wav_filenames_are_unique_and_safe():
    keys = ["a", "../a", "..", "/a", "%2Fa", ".lock", "语" * 200, "语" * 201]
    names = [get_wav_filename(key) for key in keys]
    assert len(set(names)) == len(keys) and names[0] == "a.wav"
    assert all("/" not in name and not name.startswith(".") and len(name.encode()) < 200 for name in names)


@pytest.mark.parametrize("suffix", AUDIO_FORMATS)
@pytest.mark.parametrize("comment", [None, "a comment tag"])
def test_writes_format_of_the_suffix_with_optional_comment(working_dir, suffix, comment):
    path = working_dir / f"a{suffix}"
    audio_files.write_audio(path, np.zeros(24000, np.float32), 16000, comment)
    with soundfile.SoundFile(path) as audio_file:
        assert (audio_file.format, audio_file.frames) == (AUDIO_FORMATS[suffix], 24000)
        assert audio_file.comment == (comment or "")
