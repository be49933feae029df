"""Progress bars on a pseudo-terminal, and progress lines in a job log."""

import os
import pty
import re
import select
import subprocess
import sys
import termios
from contextlib import suppress

import pytest

# A script calls input() to block until the test has seen the output that it waits for.
SCRIPT_HEADER = """
import logging, sys
from istp_cli import progress as progress_module
from istp_cli.progress import Progress
logger = logging.getLogger("istp_cli")
logger.setLevel(logging.INFO)
logger.addHandler(logging.StreamHandler())
progress_module.LOG_INTERVAL_SECONDS = 0
"""
TIMEOUT_SECONDS = 60


def run_on_terminal(script, *awaited_texts, size=(24, 80)):
    """Run `script` with stderr on a pty and return its output. Send it one input line after each of `awaited_texts`."""
    reader_fd, terminal_fd = pty.openpty()
    termios.tcsetwinsize(terminal_fd, size)
    command = [sys.executable, "-c", SCRIPT_HEADER + script]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=terminal_fd, bufsize=0)
    os.close(terminal_fd)
    pending_texts = list(awaited_texts)
    output = b""
    try:
        # Linux raises EIO when the last writer closes the terminal.
        with suppress(OSError):
            while select.select([reader_fd], [], [], TIMEOUT_SECONDS)[0] and (chunk := os.read(reader_fd, 4096)):
                output += chunk
                assert len(output) < 20_000, f"{pending_texts} did not appear in {output[-500:]!r}"
                if pending_texts and pending_texts[0].encode() in output:
                    del pending_texts[0]
                    process.stdin.write(b"\n")
    finally:
        process.kill()
        process.communicate()
        os.close(reader_fd)
    assert not pending_texts, output
    return output.decode()


def render_screen(output):
    """Return the non-empty lines that a terminal shows after `output`, which may use CR, LF and cursor-up."""
    lines = [""]
    row = 0
    column = 0
    for token in re.findall(r"\x1b\[A|[^\r\n\x1b]+|[\r\n]", output):
        if token == "\r":
            column = 0
        elif token == "\n":
            row += 1
            lines.append("")
        elif token == "\x1b[A":
            row -= 1
        else:
            lines[row] = lines[row][:column].ljust(column) + token + lines[row][column + len(token) :]
            column += len(token)
    return [line.rstrip() for line in lines if line.strip()]


@pytest.mark.parametrize("size", [(24, 80), (0, 0)])
def test_draws_bar_before_first_advance_and_updates_it(size):
    script = """
with Progress("training", 4, done=1) as progress:
    input()
    progress.advance(note="loss 0.5")
    input()
"""
    output = run_on_terminal(script, "training:  25%|", "loss 0.5", size=size)
    assert re.search(r"training:  50%\|.+\| \d\d:\d\d<\d\d:\d\d, loss 0\.5", output)
    assert render_screen(output) == []


def test_log_lines_are_intact_with_nested_bars():
    script = """
with Progress("outer", 2):
    input()
    logger.info("first line")
    with Progress("inner", 2):
        input()
        logger.info("second line")
    logger.info("third line")
logger.info("last line")
"""
    output = run_on_terminal(script, "outer:   0%", "inner:   0%")
    assert render_screen(output) == ["first line", "second line", "third line", "last line"]


def test_log_file_receives_progress_lines_that_terminal_omits(tmp_path):
    script = f"""
logger.addHandler(logging.FileHandler({str(tmp_path / "train.log")!r}))
with Progress("training", 2) as progress:
    progress.advance()
    input()
"""
    assert "left" not in run_on_terminal(script, "training:  50%|")
    assert re.fullmatch(r"training: 50%, \d:\d\d:\d\d left\n", (tmp_path / "train.log").read_text())


@pytest.mark.parametrize(
    "script",
    [
        pytest.param("with Progress('task', 2):\n    input()\n    sys.exit('message')", id="exception"),
        pytest.param("task = Progress('task', 2)\ninput()\ntask.advance(2)\nsys.exit('message')", id="completed"),
        pytest.param("task = Progress('task', 2)\ninput()\ndel task\nsys.exit('message')", id="garbage collected"),
    ],
)
def test_erases_bar_before_exit_message(script):
    assert render_screen(run_on_terminal(script, "task:   0%")) == ["message"]


def test_unknown_total_shows_elapsed_time():
    output = run_on_terminal("with Progress('export', 0) as progress:\n    progress.advance()\n    input()", "00:01")
    assert "export: 00:01" in output


def test_shortens_long_label_to_fit_bar():
    output = run_on_terminal("with Progress('Downloading ' + 'x' * 200 + '/dev.tar', 2):\n    input()", "0%|")
    assert re.search(r"Downloading \.\.\.x+/dev\.tar:   0%\|", output)


def test_short_task_draws_nothing():
    script = "progress_module.BAR_DELAY_SECONDS = 600\nwith Progress('task', 2) as progress:\n    progress.advance()"
    assert run_on_terminal(script) == ""


def test_job_log_has_lines_and_no_bar():
    script = """
import time
progress_module.BAR_DELAY_SECONDS = 0
with Progress("training", 4) as progress:
    time.sleep(0.5)
    progress.advance()
    progress.advance(note="loss 0.5")
    progress.advance(2)
"""
    result = subprocess.run([sys.executable, "-c", SCRIPT_HEADER + script], capture_output=True, check=True)
    assert re.fullmatch(rb"training: 25%, [\d:]+ left\ntraining: 50%, [\d:]+ left, loss 0\.5\n", result.stderr)
