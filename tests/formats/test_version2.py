"""A model of format version 2 gives the same results under the current code."""

import json
import tarfile
from pathlib import Path

from tests.formats import make


def test_packed_model_reproduces_its_units(tmp_path):
    with tarfile.open(Path(__file__).with_name("version2.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    assert json.loads((tmp_path / "packed/s2u/config.json").read_bytes())["format_version"] == 2
    expected_units = json.loads((tmp_path / "outputs.json").read_bytes())
    assert len(set(expected_units["speech"])) > 4
    assert make.compute_outputs(tmp_path / "packed") == expected_units
