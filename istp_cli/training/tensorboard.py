"""TensorBoard scalar logging. Writes are synchronous, so that a full disk raises an error instead of hanging."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

# Takes a step, and scalar values by tag.
ScalarWriter = Callable[[int, dict[str, float]], None]
TENSORBOARD_DIR = "tensorboard"
FLUSH_INTERVAL_SECONDS = 10


@contextmanager
def open_scalar_writer(log_dir: Path | None, start_step: int) -> Iterator[ScalarWriter]:
    """Yield a function that logs scalars.

    Args:
        log_dir: The directory for event files, or None to discard the values.
        start_step: The number of completed steps. Later steps that an interrupted run logged are purged.
    """
    if log_dir is None:
        yield lambda step, scalars: None
        return
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event, SessionLog
    from tensorboardX.proto.summary_pb2 import Summary

    if not start_step:
        shutil.rmtree(log_dir, ignore_errors=True)
    log_dir.mkdir(parents=True, exist_ok=True)
    last_flush_time = time.monotonic()

    def write_scalars(step: int, scalars: dict[str, float]) -> None:
        nonlocal last_flush_time
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()])
        writer.write_event(Event(wall_time=time.time(), step=step, summary=summary))
        if time.monotonic() - last_flush_time > FLUSH_INTERVAL_SECONDS:
            writer.flush()
            last_flush_time = time.monotonic()

    with closing(EventsWriter(str(log_dir.absolute() / "events"), f".{start_step:09d}")) as writer:
        writer.write_event(Event(step=start_step + 1, session_log=SessionLog(status=SessionLog.START)))
        yield write_scalars
