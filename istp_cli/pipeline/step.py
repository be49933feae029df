"""Resumable steps. A step's fingerprint file, written last, records the settings and inputs of its outputs."""

import json
import logging
import resource
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from istp_cli.errors import StepError
from istp_cli.files import remove_partial_files, write_text
from istp_cli.models.metadata import METADATA_FILENAME, WEIGHTS_FILENAME
from istp_cli.utils.hashing import hash_file_sampled, hash_values

logger = logging.getLogger(__name__)
FORMAT_VERSION = 1
MODEL_FILENAMES = (WEIGHTS_FILENAME, METADATA_FILENAME)
BACKUP_DIRECTORY = ".backup"
MAX_REPORTED_CHANGES = 4


@contextmanager
def acquire_file_lock(path: Path) -> Iterator[None]:
    """Hold an exclusive lock on `path`, with no timeout. The OS releases it if the process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(timeout=2)
    except Timeout:
        logger.info(f"waiting for another run, which holds {path}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def get_peak_memory_gib() -> float:
    """Return the peak resident set size of this process."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20)


@dataclass(frozen=True, eq=False)
class Step:
    """A node of the step graph. It describes outputs and their dependencies; `run_step` builds them.

    Attributes:
        fingerprint_path: The JSON file that holds the step's record once it has finished.
        outputs: The files that the step writes.
        command: The command line that runs the step, for error messages.
        settings: Every value that determines the outputs, apart from `inputs`.
        inputs: The steps whose outputs it reads.
        stored_settings: `settings` without the command's overrides, or None if there can be no difference. While
            they are unchanged, later steps accept outputs that were built with overrides.
    """

    fingerprint_path: Path
    outputs: tuple[Path, ...]
    command: str
    settings: dict[str, Any]
    inputs: tuple["Step", ...] = ()
    stored_settings: dict[str, Any] | None = None
    # Non-empty once `require_up_to_date` has passed. It is a list because the dataclass is frozen.
    _passed_checks: list[bool] = field(default_factory=list, repr=False)

    def load_record(self) -> dict[str, Any]:
        """Return the content of the fingerprint file, or an empty dict if the step has not finished."""
        try:
            record = json.loads(self.fingerprint_path.read_bytes())
        except (FileNotFoundError, ValueError):
            return {}
        if record["format_version"] > FORMAT_VERSION:
            raise StepError(
                f"{self.fingerprint_path} was written by a newer istp. Upgrade istp to use this experiment."
            )
        return record

    def compute_input_hash(self) -> str:
        """Return a hash of the settings and of the current fingerprints of the inputs."""
        return hash_values(self.settings, self._load_input_fingerprints())

    def compute_output_digests(self) -> list[str | None]:
        """Return the hash of each output file, or None for a missing one."""
        return [hash_file_sampled(path) if path.exists() else None for path in self.outputs]

    def is_done(self) -> bool:
        """Return whether the outputs match the current settings and inputs. A stale input raises StepError."""
        for input_step in self.inputs:
            input_step.require_up_to_date()
        record = self.load_record()
        return record.get("plan") == self.compute_input_hash() and record["outputs"] == self.compute_output_digests()

    def require_up_to_date(self) -> dict[str, Any]:
        """Return the record, or raise StepError if this step or one of its ancestors is missing or stale."""
        record = self.load_record()
        if not self._passed_checks:
            for input_step in self.inputs:
                input_step.require_up_to_date()
            if error_message := self._describe_staleness(record):
                raise StepError(f"{error_message}.\nMake it with: {self.command}")
            self._passed_checks.append(True)
        return record

    @contextmanager
    def acquire_lock(self, suffix: str = "") -> Iterator[None]:
        """Hold the step's lock. A `suffix` selects a separate lock, such as that of one job."""
        with acquire_file_lock(self.fingerprint_path.with_name(f".{self.fingerprint_path.name}{suffix}.lock")):
            yield

    def write_record(self, input_hash: str, seconds: float, stats: dict[str, Any], memory_gib: float = 0) -> None:
        """Mark the step as finished by writing its fingerprint file.

        Args:
            input_hash: The result of `compute_input_hash` before the outputs were built.
            seconds: The time that building them took.
            stats: Statistics about the outputs, stored under the key `facts`.
            memory_gib: The peak memory of any other process that built them.

        Raises:
            StepError: If the inputs changed while the step ran.
        """
        if input_hash != self.compute_input_hash():
            raise StepError(
                f"another run changed the inputs of {self.outputs[0]} while it was being built.\nRerun: {self.command}"
            )
        output_digests = self.compute_output_digests()
        record = {
            "format_version": FORMAT_VERSION,
            "fingerprint": hash_values(input_hash, output_digests),
            "plan": input_hash,
            "settings": self.settings,
            "configured": self._get_stored_settings(),
            "inputs": self._load_input_fingerprints(),
            "outputs": output_digests,
            "seconds": round(seconds, 2),
            "memory_gib": round(max(memory_gib, get_peak_memory_gib()), 2),
            "facts": stats,
        }
        write_text(self.fingerprint_path, json.dumps(record, indent=1))

    def _get_stored_settings(self) -> dict[str, Any]:
        return self.settings if self.stored_settings is None else self.stored_settings

    def _load_input_fingerprints(self) -> list[str | None]:
        return [input_step.load_record().get("fingerprint") for input_step in self.inputs]

    def _describe_staleness(self, record: dict[str, Any]) -> str | None:
        """Return why the outputs do not match `record` or the current config, or None if they do."""
        output = self.outputs[0]
        if not record:
            return f"{output} has not been built from the current config and data"
        for path, expected, actual in zip(self.outputs, record["outputs"], self.compute_output_digests(), strict=True):
            if actual != expected:
                if actual is None:
                    return f"{path} is missing"
                return f"{path} has the fingerprint {actual}, but its step wrote {expected}"
        recorded_settings = record["settings"]
        if recorded_settings != self.settings and record["configured"] != self._get_stored_settings():
            changes = [
                f"{key} was {recorded_settings.get(key)} and is now {self.settings.get(key)}"
                for key in sorted({*recorded_settings, *self.settings})
                if recorded_settings.get(key) != self.settings.get(key)
            ]
            return f"{output} is out of date: {'; '.join(changes[:MAX_REPORTED_CHANGES])}"
        if len(record["inputs"]) != len(self.inputs):
            return f"{output} is out of date: it was built from other sets"
        for step, expected, actual in zip(self.inputs, record["inputs"], self._load_input_fingerprints(), strict=True):
            if actual != expected:
                return f"{output} is out of date: it was built from {expected}, but {step.outputs[0]} is now {actual}"
        return None


def make_file_step(
    path: Path,
    command: str,
    settings: dict[str, Any],
    inputs: Sequence[Step] = (),
    stored_settings: dict[str, Any] | None = None,
) -> Step:
    """Return a step that writes the file `path`. The other arguments are those of `Step`."""
    return Step(path.with_suffix(".fingerprint"), (path,), command, settings, tuple(inputs), stored_settings)


def make_table_step(table: Path, command: str, settings: dict[str, Any], inputs: Sequence[Step] = ()) -> Step:
    """Return a step that writes `table`.scp and `table`.ark. The other arguments are those of `Step`."""
    outputs = (table.with_suffix(".scp"), table.with_suffix(".ark"))
    return Step(table.with_suffix(".fingerprint"), outputs, command, settings, tuple(inputs))


def make_model_step(
    model_dir: Path,
    command: str,
    settings: dict[str, Any],
    inputs: Sequence[Step] = (),
    stored_settings: dict[str, Any] | None = None,
) -> Step:
    """Return a step that writes a model to `model_dir`. The other arguments are those of `Step`."""
    outputs = tuple(model_dir / name for name in MODEL_FILENAMES)
    return Step(model_dir / "fingerprint", outputs, command, settings, tuple(inputs), stored_settings)


def run_step(step: Step, build_fn: Callable[[], dict[str, Any] | None]) -> None:
    """Build the outputs of a step under its lock, unless they are up to date.

    Args:
        step: The step to run.
        build_fn: Writes the outputs, and may return statistics for the step's record.
    """
    # Also checked before locking, which would create the step's directory even if its inputs are missing.
    if step.is_done():
        return
    with step.acquire_lock():
        if step.is_done():
            return
        input_hash = step.compute_input_hash()
        start_time = time.monotonic()
        _back_up_model(step)
        step.fingerprint_path.unlink(missing_ok=True)
        for path in (*step.outputs, step.fingerprint_path):
            remove_partial_files(path)
        stats = build_fn() or {}
        step.write_record(input_hash, time.monotonic() - start_time, stats)


def _back_up_model(step: Step) -> None:
    """If `step` would overwrite a trained model, move that model to a loadable backup directory."""
    weights_path = step.outputs[0]
    step_files = (step.fingerprint_path, *step.outputs)
    # Without a fingerprint file the training never finished, and this run completes it.
    if weights_path.name != WEIGHTS_FILENAME or not all(path.exists() for path in step_files):
        return
    model_dir = weights_path.parent
    backup_dir = model_dir.parent / BACKUP_DIRECTORY / f"{model_dir.name}-{hash_values(step.compute_output_digests())}"
    # Copying first keeps the model complete in one of the two directories, whenever the process is killed.
    if not backup_dir.exists():
        partial_dir = backup_dir.with_name(f".{backup_dir.name}.partial")
        shutil.rmtree(partial_dir, ignore_errors=True)
        shutil.copytree(model_dir, partial_dir, ignore=shutil.ignore_patterns(".*", "checkpoint-*"))
        partial_dir.rename(backup_dir)
    for path in step_files:
        path.unlink(missing_ok=True)
    logger.warning(f"{model_dir} is out of date and will be retrained; the previous model was moved to {backup_dir}")


def run_json_step(step: Step, compute_fn: Callable[[], Any]) -> Any:
    """Store the result of `compute_fn` as the JSON output of `step`, unless it is up to date, and return it."""
    run_step(step, lambda: write_text(step.outputs[0], json.dumps(compute_fn(), ensure_ascii=False)))
    return load_json_output(step)


def load_json_output(step: Step) -> Any:
    """Return the parsed JSON output of `step`, or raise StepError if it is missing or stale."""
    step.require_up_to_date()
    return json.loads(step.outputs[0].read_bytes())


def load_if_current(load_fn: Callable[[], Any]) -> Any:
    """Return the result of `load_fn`, or None if it needs a step that is missing or stale."""
    try:
        return load_fn()
    except StepError:
        return None
