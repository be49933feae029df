import json
import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def stored_results():
    """The results.json of the format-1 experiment, which an earlier release wrote."""
    with tarfile.open(Path(__file__).parents[1] / "formats/version1.tar.xz") as archive:
        member = next(member for member in archive if member.name.removeprefix("./") == "exp/results.json")
        return json.load(archive.extractfile(member))
