"""Progress reporting: a tqdm bar on a terminal, and periodic log lines in a job log."""

import logging
import multiprocessing
import os
import sys
import threading
import time
import weakref
from datetime import timedelta
from typing import Any, Self, TextIO

logger = logging.getLogger(__name__)

LOG_INTERVAL_SECONDS = 15
# Work that finishes within this delay draws no bar.
BAR_DELAY_SECONDS = 0.5
BAR_REFRESH_SECONDS = 0.2
_MAX_BAR_LABEL_LENGTH = 36
_BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
_UNKNOWN_TOTAL_FORMAT = "{desc}: {elapsed}{postfix}"


class Progress:
    """Reports the progress of a loop.

    A line is logged at most every `LOG_INTERVAL_SECONDS`. If stderr is a terminal, it shows a bar instead of those
    lines, and log files still receive them. Use the object as a context manager, so that the bar is erased after an
    early exit or an exception.

    Args:
        label: The name of the task.
        total: The amount of work, in any unit. 0 means unknown.
        done: The amount completed before this run, which is excluded from the estimate of the remaining time.
    """

    def __init__(self, label: str, total: float, done: float = 0) -> None:
        self.label = label
        self.total = total
        self.done = done
        self._initial_done = done
        self._start_time = time.monotonic()
        self._last_log_time = self._start_time
        self._bar = _TerminalBar(label, total, done) if _can_draw_bar() else None
        if self._bar:
            # Covers callers that use no `with` statement, such as recipes copied from release 0.4.0.
            weakref.finalize(self, self._bar.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def advance(self, amount: float = 1, note: str = "") -> None:
        """Record completed work.

        Args:
            amount: The work completed since the last call, in the unit of `total`.
            note: Text to show after the remaining time, such as the current loss.
        """
        self.done += amount
        if self._bar:
            self._bar.done = self.done
            self._bar.note = note
            if 0 < self.total <= self.done:
                self.close()
        now = time.monotonic()
        if now - self._last_log_time >= LOG_INTERVAL_SECONDS and self._initial_done < self.done < self.total:
            self._last_log_time = now
            remaining_seconds = (now - self._start_time) * (self.total - self.done) / (self.done - self._initial_done)
            message = f"{self.label}: {self.done / self.total:.0%}, {timedelta(seconds=round(remaining_seconds))} left"
            logger.info(f"{message}, {note}" if note else message)

    def close(self) -> None:
        """Erase the bar, if there is one."""
        if self._bar:
            self._bar.close()
            self._bar = None


class _TerminalBar:
    """A tqdm bar that a thread redraws, so that it appears and updates while a slow item is still running."""

    def __init__(self, label: str, total: float, done: float) -> None:
        # Deferred to keep startup fast, but not to the thread, where it could deadlock with another import of tqdm.
        from tqdm import tqdm

        self._tqdm_class: Any = tqdm
        self.done = done
        self.note = ""
        self._stop_event = threading.Event()
        _redirect_console_handlers()
        self._thread = threading.Thread(target=self._draw_until_closed, args=(label, total, done), daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop_event.set()
        # The garbage collector can call this in any thread, including one that holds tqdm's lock.
        if threading.current_thread() is not self._thread:
            self._thread.join(timeout=1)

    def _draw_until_closed(self, label: str, total: float, initial_done: float) -> None:
        if self._stop_event.wait(BAR_DELAY_SECONDS):
            return
        # A pseudo-terminal can report a size of 0, at which tqdm draws nothing.
        has_size = all(os.get_terminal_size(sys.stderr.fileno()))
        with self._tqdm_class(
            desc=_shorten_label(label),
            total=total or None,
            initial=initial_done,
            leave=False,
            bar_format=_BAR_FORMAT if total else _UNKNOWN_TOTAL_FORMAT,
            dynamic_ncols=has_size,
            ncols=None if has_size else 79,
            nrows=None if has_size else 24,
        ) as bar:
            if bar.disable:  # By TQDM_DISABLE.
                return
            bar.start_t -= BAR_DELAY_SECONDS
            while not self._stop_event.is_set():
                bar.n = min(self.done, total)
                bar.set_postfix_str(self.note)
                self._stop_event.wait(BAR_REFRESH_SECONDS)


class _BarAwareStream:
    """A log handler's stream that erases the bars before each write and redraws them after it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> None:
        from tqdm import tqdm

        tqdm.write(text, file=self._stream, end="")

    def flush(self) -> None:
        self._stream.flush()


def _can_draw_bar() -> bool:
    # Worker processes and the other ranks of a distributed job would overwrite the main process's bar.
    is_main_process = multiprocessing.parent_process() is None and os.environ.get("RANK", "0") == "0"
    return is_main_process and sys.stderr is not None and sys.stderr.isatty()


def _redirect_console_handlers() -> None:
    """Make the log handlers on stderr write above the bars, and drop the progress lines that the bars replace."""
    for handler in (*logging.getLogger().handlers, *logging.getLogger("istp_cli").handlers):
        if isinstance(handler, logging.StreamHandler) and handler.stream is sys.stderr:
            handler.setStream(_BarAwareStream(sys.stderr))
            handler.addFilter(lambda record: record.name != logger.name)


def _shorten_label(label: str) -> str:
    """Elide the middle of a long `label`, such as a URL, which would otherwise leave no columns for the bar."""
    if len(label) <= _MAX_BAR_LABEL_LENGTH:
        return label
    prefix_length = _MAX_BAR_LABEL_LENGTH // 3
    return f"{label[:prefix_length]}...{label[prefix_length + 3 - _MAX_BAR_LABEL_LENGTH :]}"
