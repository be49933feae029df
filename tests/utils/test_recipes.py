import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from istp_cli.errors import IstpError
from istp_cli.models.manifest import BUNDLED_MODELS, MANIFEST_FILENAME, get_bundled_model, read_manifest_files
from istp_cli.utils.recipes import write_recipe

ROOT = Path(__file__).parents[2]


def snapshot_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory): (path.read_bytes(), os.access(path, os.X_OK)) for path in paths}


def test_init_writes_regular_files(tmp_path):
    write_recipe(tmp_path)
    assert not any(path.is_symlink() for path in tmp_path.rglob("*"))
    assert {path.name for path in tmp_path.iterdir() if path.is_dir()} == {"conf", "local", "stages", "utils"}
    assert os.access(tmp_path / "utils/run_local.py", os.X_OK)


def test_recipe_finds_istp_without_active_environment(tmp_path):
    write_recipe(tmp_path / "recipe")
    (tmp_path / "python3").symlink_to(Path(sys.executable).resolve())
    env = {"PATH": f"{tmp_path}:{os.defpath}", "PIP_NO_INDEX": "1"}
    assert subprocess.check_output([tmp_path / "recipe/utils/setup.sh"], env=env, text=True) == f"{sys.executable}\n"


def test_init_rejects_nonempty_directory(tmp_path):
    (tmp_path / "run.sh").write_text("mine")
    with pytest.raises(IstpError, match="not an empty directory"):
        write_recipe(tmp_path)
    assert snapshot_files(tmp_path) == {Path("run.sh"): (b"mine", False)}


def test_wheel_built_from_sdist_writes_same_recipe(tmp_path):
    source_dir = tmp_path / "source"
    ignored_patterns = shutil.ignore_patterns(
        ".*", "*.egg-info", "__pycache__", "build", "dump", "exp", "downloads", "*.wav"
    )
    shutil.copytree(ROOT, source_dir, symlinks=True, ignore=ignored_patterns)
    for directory in ("data", "dump", "exp"):
        (source_dir / "egs/librispeech_aishell" / directory).mkdir(exist_ok=True)
        (source_dir / "egs/librispeech_aishell" / directory / "private.sh").touch()
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source_dir], check=True, capture_output=True)
    with zipfile.ZipFile(next(source_dir.glob("dist/*.whl"))) as wheel:
        assert not [name for name in wheel.namelist() if "private" in name]
        for model in BUNDLED_MODELS:
            names = ["README.md", MANIFEST_FILENAME, *read_manifest_files(get_bundled_model(model) / MANIFEST_FILENAME)]
            assert {f"istp_cli/bundled/{model}/{name}" for name in names} <= set(wheel.namelist())
        wheel.extractall(tmp_path / "site")

    cli_code = "from istp_cli.commands.main import main; main()"
    subprocess.run([sys.executable, "-B", "-c", cli_code, "init", "../from_wheel"], cwd=tmp_path / "site", check=True)
    write_recipe(tmp_path / "from_checkout")
    assert snapshot_files(tmp_path / "from_wheel") == snapshot_files(tmp_path / "from_checkout")
