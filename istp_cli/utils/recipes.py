"""The recipes that ship with the package: writing one to a directory, and upgrading such a directory.

setup.py imports this module before any dependency is installed, so it uses only the standard library.
"""

import hashlib
import logging
import os
import shlex
import stat
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from istp_cli.errors import IstpError

logger = logging.getLogger(__name__)

DEFAULT_RECIPE = "librispeech_aishell"
PACKAGE_DATA_DIR = "recipe_files"
PRESETS = ("demo", "mini", "full")
SHARED_DIRS = ("conf", "local", "utils")
# An allowlist, so that data/, dump/, exp/ and other untracked files are never distributed.
RECIPE_FILE_PATTERNS = ("*.sh", "*.md", "stages/*.sh")
# The interpreter that ran `istp init`, with which utils/setup.sh finds istp when its environment is not active.
PYTHON_FILE = ".python"
# The SHA-256 of each file as it was released, in sha256sum's format. An upgrade detects edits with it.
CHECKSUMS_FILE = ".checksums"
# The same for the releases whose `istp init` wrote no CHECKSUMS_FILE.
LEGACY_CHECKSUMS_FILE = "egs/legacy_checksums.txt"
# These scripts and conf/ hold the user's settings, so an upgrade never replaces an edited one.
SETTINGS_SCRIPTS = ("db.sh", "cmd.sh", "path.sh")
BACKUP_DIR = ".backup"


@dataclass
class RecipeUpgrade:
    """The result of `upgrade_recipe`. File names are relative to `directory`.

    Attributes:
        directory: The recipe's directory.
        recipe_name: The recipe that was detected.
        written_files: The files that were added or replaced.
        retained_settings: The settings files that were not replaced, and have this release's version in NAME.new.
        edited_script_backups: The backup of each edited script that was replaced.
        user_scripts: The scripts in local/ and stages/ that are not part of this release.
    """

    directory: Path
    recipe_name: str
    written_files: list[str] = field(default_factory=list)
    retained_settings: list[str] = field(default_factory=list)
    edited_script_backups: dict[str, str] = field(default_factory=dict)
    user_scripts: list[str] = field(default_factory=list)

    def format_summary(self) -> str:
        """Return the message for the user, with one line for each file that needs attention."""
        if not self.written_files and not self.retained_settings:
            return f"The recipe {self.recipe_name} in {self.directory} is up to date."
        lines = [
            f"Upgraded the recipe {self.recipe_name} in {self.directory}: wrote {len(self.written_files)} files. "
            f"Replaced files are in {BACKUP_DIR}/."
        ]
        for name in self.retained_settings:
            lines.append(f"{name}: kept, since it is edited or in use. This release's version is {name}.new.")
        for name, backup_name in self.edited_script_backups.items():
            lines.append(f"{name}: replaced, although it was edited. Reapply your changes from {backup_name}.")
        for name in self.user_scripts:
            lines.append(f"{name}: not part of this release. Check it for renamed helpers (docs/recipe.md).")
        return "\n".join(lines)


def get_recipe_source_root() -> Path:
    """Return the directory that contains egs/: the wheel's package data, or else the checkout."""
    package_dir = Path(__file__).resolve().parents[1]
    return package_dir / PACKAGE_DATA_DIR if (package_dir / PACKAGE_DATA_DIR).is_dir() else package_dir.parent


def is_preset_config(path: Path) -> bool:
    """Return whether `path` is a recipe's conf/PRESET.yaml."""
    return path.parent.name == "conf" and path.stem.removeprefix("gslm_") in PRESETS


def list_distributed_files(root: Path) -> list[Path]:
    """Return the files below the checkout `root` that a distribution needs for the recipes."""
    paths = {path for name in _list_recipe_names(root) for path in _map_recipe_files(root, name).values()}
    return sorted({*paths, root / LEGACY_CHECKSUMS_FILE})


def copy_files(paths: list[Path], root: Path, output_dir: Path) -> None:
    """Copy files, and make the scripts among them executable.

    Args:
        paths: The files to copy, all below `root`.
        root: The directory that corresponds to `output_dir`.
        output_dir: The destination.
    """
    for path in paths:
        _write_file(output_dir / path.relative_to(root), path.read_bytes())


def write_recipe(directory: Path, name: str = DEFAULT_RECIPE) -> None:
    """Write a recipe as regular files, with no links into the package.

    Args:
        directory: A new or empty directory.
        name: The recipe's name in egs/.
    """
    root = get_recipe_source_root()
    if name not in _list_recipe_names(root):
        raise IstpError(f"unknown recipe {name}. Choose from: {', '.join(_list_recipe_names(root))}.")
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise IstpError(
            f"{directory} is not an empty directory. Name a new one, or upgrade a recipe with: istp init --upgrade DIR"
        )
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory, prefix=".partial") as temporary_dir:
        for file_name, content in _read_release_files(root, name).items():
            _write_file(Path(temporary_dir, file_name), content)
        # run.sh is moved last, so that an incomplete recipe cannot be run.
        for path in sorted(Path(temporary_dir).iterdir(), key=lambda path: path.name == "run.sh"):
            path.rename(directory / path.name)


def upgrade_recipe(directory: Path) -> RecipeUpgrade:
    """Update a recipe that `istp init` wrote to this release.

    Each file is backed up and then replaced atomically, so an interrupted upgrade is completed by another call.
    Edited settings, configs that an experiment names with --config, and files that the release lacks are not changed.

    Args:
        directory: The recipe's directory.

    Raises:
        IstpError: If `directory` is not such a recipe.
    """
    root = get_recipe_source_root()
    upgrade = RecipeUpgrade(directory, _detect_recipe(directory, root))
    release_files = _read_release_files(root, upgrade.recipe_name)
    installed_checksums = _read_checksums(directory / CHECKSUMS_FILE)
    released_checksums = installed_checksums | _read_checksums(root / LEGACY_CHECKSUMS_FILE)
    experiment_configs = _find_experiment_configs(directory)

    for name, content in release_files.items():
        path = directory / name
        old_content = path.read_bytes() if path.exists() else None
        if old_content == content:
            continue
        is_edited = (
            old_content is not None
            and name not in (PYTHON_FILE, CHECKSUMS_FILE)
            and (name, _compute_checksum(old_content)) not in released_checksums
        )
        is_settings_file = name in SETTINGS_SCRIPTS or name.startswith("conf/")
        if is_settings_file and (is_edited or path.is_symlink() or path.resolve() in experiment_configs):
            if (name, _compute_checksum(content)) not in installed_checksums:
                _replace_file(directory, f"{name}.new", content, is_edited=True)
                upgrade.retained_settings.append(name)
            continue
        backup_name = _replace_file(directory, name, content, is_edited)
        upgrade.written_files.append(name)
        if is_edited and backup_name:
            upgrade.edited_script_backups[name] = backup_name

    script_paths = [*directory.glob("local/[!.]*.py"), *directory.glob("stages/[!.]*.sh")]
    upgrade.user_scripts = sorted({str(path.relative_to(directory)) for path in script_paths} - release_files.keys())
    return upgrade


def warn_if_recipe_outdated(directory: Path) -> None:
    """Log the upgrade command if `directory` is a recipe whose scripts predate this release's function names."""
    is_from_init = (directory / "run.sh").exists() and (directory / PYTHON_FILE).exists()
    if is_from_init and not (directory / CHECKSUMS_FILE).exists():
        logger.warning(
            "An earlier release wrote this recipe, so its stage 1 fails with an ImportError. "
            f"Upgrade it with: istp init --upgrade {shlex.quote(str(directory))}"
        )


def _list_recipe_names(root: Path) -> list[str]:
    return sorted(script.parent.name for script in root.glob("egs/*/run.sh"))


def _map_recipe_files(root: Path, recipe_name: str) -> dict[str, Path]:
    """Return the source path of each file of a recipe, by its name relative to the recipe's directory."""
    recipe_dir = root / "egs" / recipe_name
    shared_paths = (path for name in SHARED_DIRS for path in (root / name).rglob("[!.]*"))
    source_paths = {path.relative_to(root): path for path in shared_paths if path.is_file() and path.suffix != ".pyc"}
    for pattern in RECIPE_FILE_PATTERNS:
        source_paths |= {path.relative_to(recipe_dir): path for path in recipe_dir.glob(pattern)}
    return {name.as_posix(): path for name, path in source_paths.items()}


def _read_release_files(root: Path, recipe_name: str) -> dict[str, bytes]:
    """Return the content of each file that `istp init` writes, in the order in which an upgrade must write them."""
    source_paths = _map_recipe_files(root, recipe_name)
    # Release 0.4.0's scripts apply the preset on every run and would retrain with a new one, so conf/ follows them.
    names = sorted(source_paths, key=lambda name: (name.startswith("conf/"), name))
    contents = {name: source_paths[name].read_bytes() for name in names}
    checksums = "".join(f"{_compute_checksum(content)}  {name}\n" for name, content in contents.items())
    # The old checksums are needed until every other file is replaced.
    return contents | {PYTHON_FILE: os.fsencode(f"{sys.executable}\n"), CHECKSUMS_FILE: checksums.encode()}


def _compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read_checksums(path: Path) -> set[tuple[str, str]]:
    """Return the (file name, checksum) pairs in `path`, or none if it does not exist."""
    lines = path.read_text(encoding="utf-8", errors="replace").splitlines() if path.exists() else []
    return {(name, checksum) for checksum, _, name in (line.partition("  ") for line in lines)}


def _detect_recipe(directory: Path, root: Path) -> str:
    """Return the name of the recipe that has the most stage scripts in common with `directory`."""
    stage_names = {path.name for path in directory.glob("stages/*.sh")}
    match_counts = {
        name: sum(path.name in stage_names for path in (root / "egs" / name).glob("stages/*.sh"))
        for name in _list_recipe_names(root)
    }
    best_name, *tied_names = (name for name, count in match_counts.items() if count == max(match_counts.values()))
    if tied_names or not (directory / "utils/recipe.sh").is_file():
        raise IstpError(
            f"{directory} is not a recipe that `istp init` wrote: utils/recipe.sh or stages/*.sh is missing. "
            "Give the directory that contains run.sh."
        )
    for name in (*SHARED_DIRS, "stages"):
        if (directory / name).is_symlink():
            raise IstpError(
                f"{directory / name} is a symbolic link, so an upgrade would change files outside the recipe. "
                "Update a checkout with git, or replace the link with a copy."
            )
    return best_name


def _find_experiment_configs(directory: Path) -> set[Path]:
    """Return the --config files of the recipe's experiments. run.sh reads them again whenever one resumes."""
    config_paths = set()
    for options_path in directory.glob("exp/*/options.sh"):
        try:
            assignments = shlex.split(os.fsdecode(options_path.read_bytes()))
        except ValueError as error:
            raise IstpError(f"cannot parse {options_path}: {error}. Fix or delete the file.") from None
        for variable, _, value in (assignment.partition("=") for assignment in assignments):
            if variable == "earlier_config" and value:
                config_paths.add(Path(value).resolve())
    return config_paths


def _replace_file(directory: Path, name: str, content: bytes, is_edited: bool) -> str | None:
    """Write `content` to `directory`/`name`, and return the name of the backup if other content was replaced."""
    path = directory / name
    backup_name = None
    mode = None
    if path.exists():
        old_content = path.read_bytes()
        if old_content == content:
            return None
        mode = stat.S_IMODE(path.stat().st_mode)
        # With the checksum in its name, a backup never replaces one with other content.
        backup_name = (
            f"{BACKUP_DIR}/{'edited' if is_edited else 'released'}/{name}.{_compute_checksum(old_content)[:12]}"
        )
        _write_file(directory / backup_name, old_content, mode)
    _write_file(path, content, mode)
    return backup_name


def _write_file(path: Path, content: bytes, mode: int | None = None) -> None:
    """Write `path` atomically, with `mode` or else the umask's default. A running script keeps its old content."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The name is fixed, so that the next call removes what a killed one left.
    partial_path = path.with_name(f".{path.name}.partial")
    partial_path.unlink(missing_ok=True)
    partial_path.write_bytes(content)
    mode = stat.S_IMODE(partial_path.stat().st_mode) if mode is None else mode
    # Installers may drop the mode of package data, so the shebang decides whether a file is executable.
    partial_path.chmod(mode | 0o111 if content.startswith(b"#!") else mode)
    partial_path.replace(path)
