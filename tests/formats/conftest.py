"""The models and experiments that release 0.4.0 stored."""

import tarfile
from pathlib import Path

import pytest

from tests.formats import make, make_variants


@pytest.fixture
def root(tmp_path):
    for name in ("version1.tar.xz", "version1_variants.tar.xz"):
        with tarfile.open(Path(__file__).with_name(name)) as archive:
            archive.extractall(tmp_path, filter="data")
    make_variants.restore_audio(tmp_path)
    with make.patch_audio_fingerprint():
        yield tmp_path
