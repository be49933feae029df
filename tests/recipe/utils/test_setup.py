"""utils/setup.sh and its Python scripts. pip and venv are mocked, so nothing is installed."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

UTILS_DIR = Path(__file__).parents[3] / "utils"


def load_script(name):
    spec = importlib.util.spec_from_file_location(name, UTILS_DIR / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def environment(tmp_path, monkeypatch):
    module = load_script("environment")
    (tmp_path / "setup.cfg").touch()
    for name in ("VENV", "VENV_PYTHON", "INCOMPLETE_MARKER", "INIT_PYTHON_FILE", "ROOT"):
        setattr(module, name, tmp_path / getattr(module, name).relative_to(module.ROOT))
    monkeypatch.delenv("ISTP_PYTHON", raising=False)
    module.installs = []
    module.missing_by_python = {}

    def create_python_stub(*_, hint):
        module.VENV_PYTHON.parent.mkdir()
        module.VENV_PYTHON.touch(0o755)

    def record_install(python, *arguments):
        module.installs.append(arguments)
        module.missing_by_python[str(python)] = []

    module.run_or_exit = create_python_stub
    module.install_packages = record_install
    module.find_unmet_requirements = lambda python, _: module.missing_by_python.get(python)
    return module


def test_prints_interpreter_that_has_requirements(tmp_path):
    env = os.environ | {"ISTP_PYTHON": sys.executable, "PIP_NO_INDEX": "1"}
    assert (
        subprocess.check_output([UTILS_DIR / "setup.sh", "demo"], cwd=tmp_path, env=env, text=True)
        == f"{sys.executable}\n"
    )


def test_creates_venv_once(environment, tmp_path):
    for _ in range(2):
        assert Path(environment.ensure_istp_python(["demo"])) == tmp_path / ".venv/bin/python"
    assert environment.installs == [("--editable", f"{tmp_path}[demo]")]


def test_interrupted_install_recreates_venv(environment):
    def interrupt_install(python, *_):
        environment.missing_by_python[str(python)] = []
        (environment.VENV / "incomplete package").touch()
        raise KeyboardInterrupt

    original_install = environment.install_packages
    environment.install_packages = interrupt_install
    with pytest.raises(KeyboardInterrupt):
        environment.ensure_istp_python([])
    environment.install_packages = original_install
    environment.ensure_istp_python([])
    assert len(environment.installs) == 1
    assert [path.name for path in environment.VENV.iterdir()] == ["bin"]


def test_installs_missing_extra_into_existing_environment(environment):
    environment.missing_by_python[sys.executable] = ["espeakng-loader"]
    assert environment.ensure_istp_python(["demo"]) == sys.executable
    assert environment.installs == [("espeakng-loader",)]
    assert not environment.VENV.exists()


def test_reinstalls_espnet_for_changed_requirement_but_not_for_changed_comment(environment, tmp_path):
    environment.ESPNET_VENV = tmp_path
    environment.ESPNET_REQUIREMENTS = tmp_path / "espnet-requirements.txt"
    environment.run_or_exit = lambda *_, hint: None
    for content, expected in [("# a\nespnet==1\n", True), ("# b\nespnet==1\n", False), ("# b\nespnet==2\n", True)]:
        environment.installs.clear()
        environment.ESPNET_REQUIREMENTS.write_text(content)
        environment.ensure_espnet_python()
        assert bool(environment.installs) == expected


def test_checks_requirements_by_extra_and_version():
    script = load_script("unmet_requirements")
    added_requirements = {requirement.name for requirement in script.read_requirements(["demo"])} - {
        requirement.name for requirement in script.read_requirements([])
    }
    assert added_requirements == {"espeakng-loader"}
    assert [script.is_satisfied(script.Requirement(line)) for line in ("numpy", "numpy<1", "no-such-one")] == [
        True,
        False,
        False,
    ]
