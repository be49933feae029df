"""The command line, logging and error handling that all scripts in local/ share."""

import logging
import signal
import sys
from collections.abc import Callable
from pathlib import Path

import typer

from istp_cli.errors import IstpError

logger = logging.getLogger("istp_cli.local")


class CorpusError(IstpError):
    """A corpus is missing, corrupt, or not in its official layout."""


def require_path(path: Path, layout: str) -> Path:
    """Return `path`, or raise CorpusError if it does not exist.

    Args:
        path: A file or directory of the corpus's official layout.
        layout: The corpus's name and contents, for the error message.
    """
    if not path.exists():
        raise CorpusError(f"{path} does not exist. Give the directory of {layout}.")
    return path


def run_script(main: Callable[..., None]) -> None:
    """Run `main` as a Typer command, and report an IstpError or OSError without a traceback."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("istp_cli").setLevel(logging.INFO)
    # SIGTERM raises SystemExit, so that `finally` blocks remove partial files.
    signal.signal(signal.SIGTERM, lambda signal_number, _frame: sys.exit(128 + signal_number))
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command()(main)
    try:
        app()
    except (IstpError, OSError) as error:
        sys.exit(f"error: {error}")
