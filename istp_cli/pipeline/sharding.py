"""Sharded writing of tables, so that jobs run in parallel and a rerun reuses the finished shards.

The merged table does not depend on the number of jobs.
"""

import json
import logging
import os
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from istp_cli.errors import ConfigError
from istp_cli.files import remove_partial_files, write_atomically, write_text
from istp_cli.kaldi import database
from istp_cli.kaldi.database import sort_rows, spool_rows
from istp_cli.kaldi.formats.ark import ArkFile, make_entry_error, parse_units
from istp_cli.kaldi.streams import is_stream
from istp_cli.kaldi.table_specifier import TableSpecifier
from istp_cli.kaldi.table_writer import check_unit_output, write_units
from istp_cli.kaldi.tables import read_rows, write_rows
from istp_cli.kaldi.utterance import Utterance
from istp_cli.pipeline.step import Step, acquire_file_lock, get_peak_memory_gib
from istp_cli.progress import Progress
from istp_cli.utils.hashing import hash_values

logger = logging.getLogger(__name__)
SHARD_SECONDS = 600
MAX_SHARDS = 2000
COPY_BUFFER_BYTES = 1 << 22
PLAN_LOCK_SUFFIX = ".plan"
Item = TypeVar("Item")

# Writes the entries of a shard's keys to a table specifier, and returns counts for the log and the step's record.
WriteShardFn = Callable[[Sequence[str], str], Mapping[str, int]]
# Returns a JSON-serializable value that changes whenever the input of a shard's keys does.
IdentifyShardFn = Callable[[Sequence[str]], object]


class Job(NamedTuple):
    """Job `number`, counted from 1, of `total` parallel jobs."""

    number: int = 1
    total: int = 1

    @classmethod
    def parse(cls, text: str) -> "Job":
        """Parse `text`, the `J/N` value of `--job`."""
        number, _, total = text.partition("/")
        if not (number.isdecimal() and total.isdecimal() and 1 <= int(number) <= int(total)):
            raise ConfigError(f"--job is {text!r}. Write it as J/N with J from 1 to N, such as 2/8.")
        return cls(int(number), int(total))

    def select_items(self, items: Sequence[Item]) -> Sequence[Item]:
        """Return the `items` that round-robin assignment gives this job."""
        return items[self.number - 1 :: self.total]


def split_by_size(sizes: Mapping[str, float], shard_size: float) -> Iterator[list[str]]:
    """Yield shards of consecutive keys.

    Args:
        sizes: The size of each key's entry, in any unit.
        shard_size: The total size that completes a shard. It is raised if there would be over MAX_SHARDS shards.
    """
    return split_groups(lambda: (([key], size) for key, size in sizes.items()), shard_size)


def split_evenly(keys: Collection[str], shard_size: float) -> Iterator[list[str]]:
    """Split `keys` like `split_by_size`, with a size of 1 for each."""
    return split_groups(lambda: (([key], 1) for key in keys), shard_size)


def split_by_source(
    utterances: Iterable[Utterance], sizes: Mapping[str, float], shard_size: float
) -> Iterator[list[str]]:
    """Split `utterances` like `split_by_size`, with each recording in one shard so that it is decoded once."""
    rows = ((item.source.encode(errors="surrogatepass"), item.key, sizes[item.key]) for item in utterances)
    with spool_rows("source, key, size", rows) as connection:
        # SQLite plans the equivalent join as a nested scan, which is quadratic.
        connection.execute(
            "CREATE TABLE grouped AS SELECT min(rowid) OVER (PARTITION BY source) AS first_row, key, size FROM spool "
            "ORDER BY first_row, rowid"
        )

        def list_groups() -> Iterator[tuple[list[str], float]]:
            for _, group in groupby(connection.execute("SELECT * FROM grouped ORDER BY rowid"), itemgetter(0)):
                _, keys, group_sizes = zip(*group, strict=True)
                yield list(keys), sum(group_sizes)

        yield from split_groups(list_groups, shard_size)


def split_groups(groups_fn: Callable[[], Iterable[tuple[list[str], float]]], shard_size: float) -> Iterator[list[str]]:
    """Yield shards of consecutive groups of keys, holding one shard in memory.

    Args:
        groups_fn: Returns each group's keys and total size. It is called twice.
        shard_size: The total size that completes a shard. It is raised if there would be over MAX_SHARDS shards.
    """
    shard_size = max(shard_size, sum(size for _, size in groups_fn()) / MAX_SHARDS)
    shard: list[str] = []
    current_size: float = 0
    for keys, size in groups_fn():
        shard += keys
        current_size += size
        if current_size >= shard_size:
            yield shard
            shard = []
            current_size = 0
    if shard:
        yield shard


class ShardPlan:
    """The name and the keys of each shard. A large plan is stored, and a job reads only its own shards' keys from it.

    Args:
        shards: Each shard's name and keys. They are not consumed if `path` exists.
        path: The file of a large plan, whose lock the caller holds. With None, the plan stays in memory.
    """

    def __init__(self, shards: Iterable[tuple[str, Sequence[str]]], path: Path | None) -> None:
        self.path = path
        self.names: list[str] = []
        self._lines: list[bytes] = []
        self._offsets: list[int] = []
        if not (path and path.exists()):
            self._build_lines(f"{name} {json.dumps(keys)}\n".encode() for name, keys in shards)
        if path and path.exists():
            with path.open("rb") as stream:
                self._index_lines(stream)
        else:
            self._index_lines(self._lines)

    def read_keys(self, index: int) -> list[str]:
        """Return the keys of shard `index`."""
        if self._lines or not self.path:
            line = self._lines[index]
        else:
            with self.path.open("rb") as stream:
                stream.seek(self._offsets[index])
                line = stream.readline()
        return json.loads(line.partition(b" ")[2])

    def _build_lines(self, lines: Iterator[bytes]) -> None:
        byte_count = 0
        for line in lines:
            self._lines.append(line)
            byte_count += len(line)
            if self.path and byte_count >= database.MIN_INDEXED_BYTES:
                remove_partial_files(self.path)
                with write_atomically(self.path) as partial_path, partial_path.open("wb") as stream:
                    stream.writelines(chain(self._lines, lines))
                self._lines = []

    def _index_lines(self, lines: Iterable[bytes]) -> None:
        offset = 0
        for line in lines:
            self.names.append(line[: line.index(b" ")].decode())
            self._offsets.append(offset)
            offset += len(line)


class ShardSet:
    """The shards of one table. Each is an ark, an scp, and a JSON record that marks it as complete.

    Args:
        directory: The directory of the shard files.
        shard_keys: The keys of each shard. A generator is not consumed if another job has stored the plan.
        identify_fn: Identifies a shard's input. Its hash names the shard, which so stays valid when others change.
        plan_id: A JSON-serializable value that changes whenever `shard_keys` or a shard's input does. If it is given,
            a large plan is stored, and the caller must hold a lock that all jobs share.
    """

    def __init__(
        self, directory: Path, shard_keys: Iterable[Sequence[str]], identify_fn: IdentifyShardFn, plan_id: object = None
    ) -> None:
        self.directory = directory
        plan_path = None if plan_id is None else directory / f"{hash_values(plan_id)}.plan"
        self._plan = ShardPlan(((hash_values(identify_fn(keys), keys), keys) for keys in shard_keys), plan_path)
        self.names = self._plan.names
        self.ark_paths = [directory / f"{name}.ark" for name in self.names]
        self._merged_path = directory / f"{hash_values(self.names)}.joined"

    def write_shards(
        self, write_fn: WriteShardFn, job: Job, label: str, should_stop_fn: Callable[[], bool] = lambda: False
    ) -> None:
        """Write one job's incomplete shards.

        Args:
            write_fn: Writes one shard.
            job: Selects the shards.
            label: The label of the progress bar.
            should_stop_fn: Called before each shard. True means that another run has finished the table.
        """
        indices = job.select_items(range(len(self.ark_paths)))
        pending_indices = [index for index in indices if not self._is_shard_complete(index)]
        with Progress(label, len(pending_indices)) as progress:
            for index in pending_indices:
                if should_stop_fn():
                    return
                ark_path = self.ark_paths[index]
                start_time = time.monotonic()
                counts = write_fn(self._plan.read_keys(index), f"ark,scp:{ark_path},{ark_path.with_suffix('.scp')}")
                record = {
                    "bytes": ark_path.stat().st_size,
                    "counts": counts,
                    "seconds": time.monotonic() - start_time,
                    "memory_gib": get_peak_memory_gib(),
                }
                write_text(ark_path.with_suffix(".json"), json.dumps(record))
                progress.advance()

    def is_complete(self) -> bool:
        """Return whether every shard has been written."""
        return all(map(self._is_shard_complete, range(len(self.ark_paths))))

    def load_records(self) -> list[dict[str, Any]]:
        """Return each shard's size in bytes, counts, run time and peak memory."""
        return [json.loads(path.with_suffix(".json").read_bytes()) for path in self.ark_paths]

    def sum_counts(self) -> Counter[str]:
        """Return the totals of the counts that the shards' `write_fn` returned."""
        return sum((Counter(record["counts"]) for record in self.load_records()), Counter())

    def merge_shards(self, scp_path: Path, ark_path: Path) -> None:
        """Concatenate the shards into the table `scp_path` and `ark_path`. An interrupted merge resumes.

        Each shard is deleted once it is copied, so the disk never holds the table twice.
        """
        shard_offsets = []
        offset = 0
        self.directory.mkdir(parents=True, exist_ok=True)
        self._merged_path.touch()
        with self._merged_path.open("r+b") as merged_file:
            for shard_path, record in zip(self.ark_paths, self.load_records(), strict=True):
                if shard_path.exists():
                    merged_file.seek(offset)
                    with shard_path.open("rb") as shard_file:
                        shutil.copyfileobj(shard_file, merged_file, COPY_BUFFER_BYTES)
                    merged_file.flush()
                    os.fsync(merged_file.fileno())
                    shard_path.unlink()
                shard_offsets.append(offset)
                offset += record["bytes"]
        # Sorted before the ark is moved, since a run that is killed between the two renames starts again.
        sorted_scp_path = self._merged_path.with_suffix(".sorted")
        remove_partial_files(sorted_scp_path)
        prefix = f"{ark_path.absolute()}:"
        entries = _sort_entries(self.ark_paths)
        write_rows(sorted_scp_path, ((key, f"{prefix}{shard_offsets[index] + start}") for key, index, start in entries))
        scp_path.unlink(missing_ok=True)
        ark_path.parent.mkdir(parents=True, exist_ok=True)
        self._merged_path.replace(ark_path)
        sorted_scp_path.replace(scp_path)

    def remove_files(self) -> None:
        """Delete the files of these shards, and their directory if that leaves it empty."""
        names = set(self.names)
        for path in self.directory.glob("*"):
            # A killed job leaves `.NAME.ark.*.partial`.
            if path.name.lstrip(".").partition(".")[0] in names:
                path.unlink(missing_ok=True)
        if self._plan.path:
            self._plan.path.unlink(missing_ok=True)
        with suppress(OSError):
            self.directory.rmdir()

    def _is_shard_complete(self, index: int) -> bool:
        ark_path = self.ark_paths[index]
        return ark_path.with_suffix(".json").exists() and (ark_path.exists() or self._merged_path.exists())


def make_step_shards(step: Step, shard_keys: Iterable[Sequence[str]]) -> ShardSet:
    """Return shards of `shard_keys` that are stored beside the table of `step`, and valid for its current inputs."""
    input_hash = step.compute_input_hash()
    directory = step.fingerprint_path.with_name(f".{step.fingerprint_path.stem}.parts")
    with step.acquire_lock(PLAN_LOCK_SUFFIX):
        return ShardSet(directory, shard_keys, lambda _: input_hash, input_hash)


def run_sharded(
    step: Step, shards: ShardSet, write_fn: WriteShardFn, job: Job, stats: Mapping[str, object] | None = None
) -> None:
    """Write one job's shards of a step's table. The job that finds all shards complete merges them.

    Args:
        step: A step whose outputs are an scp and an ark.
        shards: The shards of its table.
        write_fn: Writes one shard.
        job: Selects the shards that this process writes.
        stats: Values to store in the step's record, besides the shards' counts.
    """
    input_hash = step.compute_input_hash()
    scp_path = step.outputs[0]
    with step.acquire_lock(f".{job.number}of{job.total}"):
        shards.write_shards(write_fn, job, str(Path(*scp_path.parts[-2:])), should_stop_fn=step.is_done)
    with step.acquire_lock():
        if not step.is_done():
            if not shards.is_complete():
                return
            start_time = time.monotonic()
            records = shards.load_records()
            counts = shards.sum_counts()
            step.fingerprint_path.unlink(missing_ok=True)
            shards.merge_shards(*step.outputs)
            seconds = time.monotonic() - start_time + sum(record["seconds"] for record in records)
            memory_gib = max((record["memory_gib"] for record in records), default=0)
            step.write_record(input_hash, seconds, {**counts, **(stats or {})}, memory_gib)
            log_output_counts(scp_path, counts)
        shards.remove_files()


def write_sharded_units(
    output: str,
    shard_keys: Iterable[Sequence[str]],
    identify_fn: IdentifyShardFn,
    write_fn: WriteShardFn,
    job: Job,
    merge_fn: Callable[[list[Path]], None] | None = None,
    plan_id: object = None,
) -> None:
    """Write a unit table outside any experiment. The shards are stored beside it until all are complete.

    Args:
        output: The table's specifier.
        shard_keys: The keys of each shard.
        identify_fn: Identifies a shard's input, so that a rerun reuses only valid shards.
        write_fn: Writes one shard.
        job: Selects the shards that this process writes.
        merge_fn: Writes the table from the shards' arks, in shard order. By default their entries are sorted by key.
        plan_id: The argument of `ShardSet`, with which only the first job consumes a large `shard_keys`.
    """
    specifier = TableSpecifier.parse(output)
    path = Path(specifier.ark_path)
    if not specifier.ark_path or path.is_dir():
        raise ConfigError(f"cannot write a table to {output}. Name a file, or ark,scp:a.ark,a.scp.")
    check_unit_output(output)
    if is_stream(path) and job.total > 1:
        raise ConfigError(f"{job.total} jobs cannot share a stream ({output}). With --job, write to a file.")
    with tempfile.TemporaryDirectory() as temporary_dir:
        shard_dir = Path(temporary_dir) / "parts" if is_stream(path) else path.with_name(f".{path.name}.parts")
        with acquire_file_lock(shard_dir / "plan.lock"):
            shards = ShardSet(shard_dir, shard_keys, identify_fn, plan_id)
        with acquire_file_lock(shard_dir / f"job{job.number}of{job.total}.lock"):
            shards.write_shards(write_fn, job, output)
        with acquire_file_lock(shard_dir / "join.lock"):
            if shards.is_complete():
                if merge_fn:
                    merge_fn(shards.ark_paths)
                else:
                    write_units(output, ((key, units) for _, key, units in merge_unit_shards(shards.ark_paths)))
                log_output_counts(output, shards.sum_counts())
                shutil.rmtree(shard_dir, ignore_errors=True)


def merge_unit_shards(ark_paths: Sequence[Path]) -> Iterator[tuple[int, str, np.ndarray]]:
    """Yield the shard index, key and units of every entry of the shards `ark_paths`, in key order."""
    for index, entries in groupby(_sort_entries(ark_paths), itemgetter(1)):
        with ark_paths[index].open("rb", buffering=0) as stream:
            ark = ArkFile(stream.fileno())
            for key, _, offset in entries:
                try:
                    units = parse_units(ark.read_value(offset))
                except ValueError as cause:
                    raise make_entry_error(str(ark_paths[index]), key, cause) from None
                yield index, key, units


def _sort_entries(ark_paths: Sequence[Path]) -> Iterator[tuple[str, int, int]]:
    """Yield the key, shard index and byte offset of every entry. A k-way merge would exceed the limit on open files."""
    rows = (
        (key, index, int(location.rpartition(":")[2]))
        for index, ark_path in enumerate(ark_paths)
        for _, key, location in read_rows(ark_path.with_suffix(".scp"))
    )
    return sort_rows("key, shard, start", rows)


def log_output_counts(output: object, counts: Mapping[str, int]) -> None:
    """Log that `output` was written, with each non-zero value of `counts`."""
    details = "; ".join(f"{label}: {count}" for label, count in counts.items() if count)
    logger.info(f"wrote {output}{details and f' ({details})'}")
