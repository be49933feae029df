"""Finding a pinned revision's files in the hub's cache."""

import subprocess
import sys

from huggingface_hub import hf_hub_download

from istp_cli.models.manifest import get_bundled_model
from istp_cli.models.metadata import ModelMetadata

LOOKUP_SCRIPT = """
import sys
from istp_cli.utils.hub import fetch_model_file, find_first_model_file
name, revision = sys.argv[1:]
print(fetch_model_file(name, "config.json", "key", revision))
print(find_first_model_file(name, ["config.json", "other.json"], "key", revision))
print("huggingface_hub.file_download" in sys.modules)
"""


def test_cached_file_is_found_without_importing_the_download_client():
    config = ModelMetadata.load(get_bundled_model() / "s2u").config.encoder
    expected = hf_hub_download(config.name, "config.json", revision=config.revision)
    output = subprocess.check_output([sys.executable, "-c", LOOKUP_SCRIPT, config.name, config.revision], text=True)
    assert output.splitlines() == [expected, expected, "False"]
