"""Find or create a Python environment with istp and the given extras, and print its interpreter. setup.sh runs this."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

UTILS_DIR = Path(__file__).resolve().parent
ROOT = UTILS_DIR.parent
VENV = ROOT / ".venv"
ESPNET_VENV = ROOT / ".venv-espnet"
ESPNET_REQUIREMENTS = UTILS_DIR / "espnet-requirements.txt"
VENV_HINT = "Install Python's venv module (python3-venv on Debian)."
VENV_PYTHON = VENV / "bin" / "python"
# Exists until the first install completes, because a killed pip leaves incomplete packages that appear installed.
INCOMPLETE_MARKER = VENV / "unfinished"
# The path of the interpreter that ran `istp init`.
INIT_PYTHON_FILE = ROOT / ".python"
# Resemblyzer requires a package that needs a compiler and an old setuptools, so it is installed with --no-deps.
# These extras list its runtime dependencies.
RESEMBLYZER_EXTRAS = {"scorers", "dev"}


def find_unmet_requirements(python: str, extras: list[str]) -> list[str] | None:
    """Return the requirements of istp and its `extras` that `python` lacks, or None if istp is not installed."""
    try:
        result = subprocess.run([python, UTILS_DIR / "unmet_requirements.py", *extras], capture_output=True, text=True)
    except OSError:
        return None
    return None if result.returncode else result.stdout.splitlines()


def list_candidate_pythons() -> list[str]:
    """Return the existing interpreters that may have istp, in order of precedence."""
    candidates = [
        os.environ.get("ISTP_PYTHON"),
        INIT_PYTHON_FILE.read_text(encoding="utf-8").strip() if INIT_PYTHON_FILE.exists() else None,
        None if INCOMPLETE_MARKER.exists() else str(VENV_PYTHON),
        None if INCOMPLETE_MARKER.exists() and Path(sys.prefix) == VENV else sys.executable,
    ]
    return [path for name in candidates if name and (path := shutil.which(name))]


def run_or_exit(*command: str | Path, hint: str) -> None:
    """Run `command` with its output on stderr. If it fails, exit with a message that ends with `hint`."""
    if subprocess.run(command, stdout=sys.stderr).returncode:
        sys.exit(f"error: `{' '.join(map(str, command))}` failed. {hint}")


def install_packages(python: str | Path, *arguments: str) -> None:
    """Run `pip install` with `arguments` in the environment of `python`."""
    hint = "Fix the error that pip reports above, and run the same command again."
    run_or_exit(python, "-m", "pip", "install", "--disable-pip-version-check", *arguments, hint=hint)


def create_venv(extras: list[str]) -> None:
    """Create .venv, and install the checkout with `extras` in editable mode."""
    if not (ROOT / "setup.cfg").exists():
        sys.exit("error: no Python with istp was found. Activate its environment, or set ISTP_PYTHON to its path.")
    print(f"Installing istp into {VENV}. This takes a few minutes, once.", file=sys.stderr)
    base_python = Path(sys.executable).resolve()
    if INCOMPLETE_MARKER.exists():
        shutil.rmtree(VENV)
    if not VENV.exists():
        VENV.mkdir()
        INCOMPLETE_MARKER.touch()
    if not VENV_PYTHON.exists():
        run_or_exit(base_python, "-m", "venv", VENV, hint=VENV_HINT)
    install_packages(VENV_PYTHON, "--editable", f"{ROOT}[{','.join(extras)}]" if extras else str(ROOT))
    INCOMPLETE_MARKER.unlink(missing_ok=True)


def ensure_istp_python(extras: list[str]) -> str | Path:
    """Return an interpreter that has istp and its `extras`, after installing whatever is missing."""
    for python in list_candidate_pythons():
        missing_requirements = find_unmet_requirements(python, extras)
        if missing_requirements:
            print(f"Adding {', '.join(missing_requirements)} to the environment of {python}.", file=sys.stderr)
            install_packages(python, *missing_requirements)
        if missing_requirements is not None:
            return python
    create_venv(extras)
    return VENV_PYTHON


def install_resemblyzer(python: str | Path) -> None:
    """Install Resemblyzer in the environment of `python`, unless it is installed."""
    check_code = "from importlib import metadata; metadata.version('Resemblyzer')"
    if subprocess.run([python, "-c", check_code], capture_output=True).returncode:
        install_packages(python, "--no-deps", "Resemblyzer==0.1.4")


def read_requirement_lines(path: Path) -> list[str]:
    """Return the lines of the requirements file `path` without comments, or none if it does not exist."""
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return [line for line in lines if not line.startswith("#")]


def ensure_espnet_python() -> Path:
    """Return the interpreter of ESPnet's separate environment, which is reinstalled when its requirements change."""
    installed_requirements = ESPNET_VENV / "requirements.txt"
    python = ESPNET_VENV / "bin" / "python"
    if read_requirement_lines(installed_requirements) != read_requirement_lines(ESPNET_REQUIREMENTS):
        print(f"Installing ESPnet into {ESPNET_VENV}. This takes a few minutes, once.", file=sys.stderr)
        run_or_exit(Path(sys.executable).resolve(), "-m", "venv", ESPNET_VENV, hint=VENV_HINT)
        install_packages(python, "--requirement", str(ESPNET_REQUIREMENTS))
        # Its setup.py imports pip, which an isolated build lacks.
        install_packages(python, "--no-build-isolation", "parallel_wavegan==0.6.1")
        shutil.copyfile(ESPNET_REQUIREMENTS, installed_requirements)
    return python


def main() -> None:
    if sys.argv[1:] == ["--find"]:
        python_path = next(
            (python for python in list_candidate_pythons() if find_unmet_requirements(python, []) == []), None
        )
        print(Path(python_path).absolute() if python_path else "")
        sys.exit(not python_path)
    is_espnet = sys.argv[1:] == ["--espnet"]
    with (ESPNET_REQUIREMENTS if is_espnet else Path(__file__)).open() as lock_file:
        # Serializes concurrent installs. NFS rejects this lock, in which case the install runs unlocked.
        with contextlib.suppress(OSError):
            fcntl.flock(lock_file, fcntl.LOCK_EX)
        try:
            python = ensure_espnet_python() if is_espnet else ensure_istp_python(sys.argv[1:])
            if RESEMBLYZER_EXTRAS & set(sys.argv[1:]):
                install_resemblyzer(python)
            print(Path(python).absolute())
        except OSError as error:
            sys.exit(f"error: {error}")
        except KeyboardInterrupt:
            sys.exit("The install was interrupted. Run the same command again.")


if __name__ == "__main__":
    main()
