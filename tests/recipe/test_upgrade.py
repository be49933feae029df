"""`istp init --upgrade`, on the two recipes as release 0.4.0's `istp init` wrote them (recipes_0.4.0.tar.xz)."""

import os
import shlex
import shutil
import tarfile
from pathlib import Path

import pytest

from istp_cli.commands.main import app
from istp_cli.errors import IstpError
from istp_cli.utils import recipes
from istp_cli.utils.recipes import DEFAULT_RECIPE, upgrade_recipe, write_recipe


@pytest.fixture
def old_recipes_dir(tmp_path):
    directory = tmp_path.resolve() / "旧 [a] (it's)"
    with tarfile.open(Path(__file__).with_name("recipes_0.4.0.tar.xz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(directory)
    for recipe_dir in directory.iterdir():
        (recipe_dir / ".python").write_text("/old/environment/bin/python\n")
    return directory


@pytest.fixture
def recipe_dir(old_recipes_dir):
    return old_recipes_dir / DEFAULT_RECIPE


def snapshot_files(directory):
    """Return the content and the executable bit of each file, by its relative name."""
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): (path.read_bytes(), os.access(path, os.X_OK)) for path in paths}


def append_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(text)


@pytest.mark.parametrize("name", ["librispeech_aishell", "ljspeech_gslm"])
def test_unedited_recipe_becomes_new_recipe_with_backups(old_recipes_dir, tmp_path, capsys, name):
    old_files = snapshot_files(old_recipes_dir / name)
    app(["init", "--upgrade", str(old_recipes_dir / name)], standalone_mode=False)
    (summary,) = capsys.readouterr().out.splitlines()
    assert summary.startswith(f"Upgraded the recipe {name}")

    write_recipe(tmp_path / "new", name)
    expected = snapshot_files(tmp_path / "new")
    backups = snapshot_files(old_recipes_dir / name / ".backup/released")
    shutil.rmtree(old_recipes_dir / name / ".backup/released")
    assert snapshot_files(old_recipes_dir / name) == expected
    replaced_files = dict(old_files.items() - expected.items())
    assert {backup_name.rpartition(".")[0]: state for backup_name, state in backups.items()} == replaced_files


def test_preserves_settings_and_user_files(recipe_dir):
    settings_names = ["cmd.sh", "db.sh", "path.sh", "conf/mini.yaml", "conf/slurm.conf"]
    user_names = ["conf/mine.yaml", "local/mine.py", "data/a/text", "dump/a", "exp/a/config.yaml", "notes.md"]
    for name in settings_names + user_names:
        append_text(recipe_dir / name, "# edited\n")
    old_files = snapshot_files(recipe_dir)
    upgrade = upgrade_recipe(recipe_dir)
    new_files = snapshot_files(recipe_dir)
    assert all(new_files[name] == old_files[name] for name in settings_names + user_names)
    assert upgrade.retained_settings == settings_names
    assert upgrade.user_scripts == ["local/mine.py"]
    assert b"whisper" in new_files["conf/mini.yaml.new"][0]
    assert "db.sh.new" in upgrade.format_summary()


def test_reports_backup_of_edited_script(recipe_dir):
    append_text(recipe_dir / "local/mini.py", "# edited\n")
    edited_content = (recipe_dir / "local/mini.py").read_bytes()
    upgrade = upgrade_recipe(recipe_dir)
    ((name, backup_name),) = upgrade.edited_script_backups.items()
    assert name == "local/mini.py"
    assert (recipe_dir / backup_name).read_bytes() == edited_content
    assert backup_name in upgrade.format_summary()

    append_text(recipe_dir / name, "# edited again\n")
    assert upgrade_recipe(recipe_dir).edited_script_backups[name] != backup_name
    assert (recipe_dir / backup_name).read_bytes() == edited_content


def test_second_upgrade_changes_nothing(recipe_dir):
    append_text(recipe_dir / "db.sh", "VCTK=/corpora/vctk\n")
    upgrade_recipe(recipe_dir)
    (recipe_dir / "db.sh.new").unlink()
    expected = snapshot_files(recipe_dir)
    assert "is up to date" in upgrade_recipe(recipe_dir).format_summary()
    assert snapshot_files(recipe_dir) == expected


def test_later_release_replaces_only_unedited_configs(tmp_path, monkeypatch):
    write_recipe(tmp_path / "recipe")
    append_text(tmp_path / "recipe/conf/mini.yaml", "seed: 1\n")
    root = recipes.get_recipe_source_root()
    recipes.copy_files(recipes.list_distributed_files(root), root, tmp_path / "release")
    for name in ("demo", "mini"):
        append_text(tmp_path / f"release/conf/{name}.yaml", "seed: 2\n")
    monkeypatch.setattr(recipes, "get_recipe_source_root", lambda: tmp_path / "release")
    upgrade = upgrade_recipe(tmp_path / "recipe")
    assert upgrade.written_files == ["conf/demo.yaml", ".checksums"]
    assert upgrade.retained_settings == ["conf/mini.yaml"]


def test_interruption_at_any_write_is_recoverable(recipe_dir, tmp_path, monkeypatch):
    for name in ("db.sh", "run.sh"):
        append_text(recipe_dir / name, "# edited\n")
    old_files = snapshot_files(recipe_dir)
    reference_dir = shutil.copytree(recipe_dir, tmp_path / "reference")
    upgrade_recipe(reference_dir)
    expected = snapshot_files(reference_dir)
    original_replace = Path.replace
    interrupted_paths = set()

    def interrupt_first_replace(path, target):
        if target not in interrupted_paths:
            interrupted_paths.add(target)
            raise KeyboardInterrupt
        return original_replace(path, target)

    monkeypatch.setattr(Path, "replace", interrupt_first_replace)
    for _ in range(2 * len(expected)):
        try:
            upgrade_recipe(recipe_dir)
            break
        except KeyboardInterrupt:
            # With a new preset, the old experiment.sh would retrain its experiments.
            if (recipe_dir / "utils/experiment.sh").read_bytes() == old_files["utils/experiment.sh"][0]:
                assert (recipe_dir / "conf/demo.yaml").read_bytes() == old_files["conf/demo.yaml"][0]
    assert len(interrupted_paths) > len(old_files)
    assert snapshot_files(recipe_dir) == expected


@pytest.mark.parametrize(
    ("preset", "overlay"), [("demo", ""), ("mini", ""), ("full", ""), ("mini", "paper"), ("mini", "full")]
)
def test_experiment_keeps_config_and_sets(recipe_dir, attach_stub, preset, overlay):
    """Step fingerprints derive from the config, which names the sets, so an equal config reruns nothing."""
    append_text(recipe_dir / "db.sh", "VCTK=/corpora/vctk\n")
    recipe = attach_stub(recipe_dir)
    arguments = f"--preset {preset} --set seed=7"
    if overlay:
        arguments += f" --config {shlex.quote(f'{recipe_dir}/conf/{overlay}.yaml')}"
    old_config = recipe.resolve_config(arguments)
    recipe.downgrade_experiment(preset)
    upgrade_recipe(recipe_dir)
    assert recipe.resolve_config(f"--tag {preset}") == old_config
    assert recipe.resolve_config(arguments) == old_config
    assert recipe.resolve_config(f"--preset {preset} --tag new").encoder.name != old_config.encoder.name


def test_old_run_script_prints_upgrade_command_and_stage_1_runs_after_upgrade(recipe_dir, attach_stub, caplog):
    recipe = attach_stub(recipe_dir)
    recipe.add_corpus("a")
    arguments = "--train_set a --stop_stage 1"
    assert "ImportError" in recipe.run_script(arguments, status=1).stderr
    recipe.resolve_config("--train_set a")
    old_sets = recipe.get_option_values("--train-set")
    assert f"istp init --upgrade {shlex.quote(str(recipe_dir))}" in caplog.text

    caplog.clear()
    upgrade_recipe(recipe_dir)
    recipe.run_script(arguments)
    assert recipe.get_option_values("--train-set") == old_sets
    assert recipe.count_utterances("--train-set") == [12]
    recipe.resolve_config("--train_set a")
    assert "--upgrade" not in caplog.text


def test_rejects_directory_that_is_not_a_recipe(tmp_path):
    for directory in (tmp_path, tmp_path / "missing"):
        with pytest.raises(IstpError, match="is not a recipe"):
            upgrade_recipe(directory)
    assert not list(tmp_path.iterdir())


def test_rejects_symlinked_script_directory(recipe_dir, tmp_path):
    (recipe_dir / "local").symlink_to((recipe_dir / "local").rename(tmp_path / "shared"))
    expected = snapshot_files(tmp_path)
    with pytest.raises(IstpError, match="local is a symbolic link"):
        upgrade_recipe(recipe_dir)
    assert snapshot_files(tmp_path) == expected
