"""A recipe whose `istp` is a stub that records its calls. Every recorded call is also parsed by the real CLI."""

import functools
import itertools
import os
import shlex
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import typer

from istp_cli.commands.main import app
from istp_cli.config.loader import DEFAULTS, load_config
from istp_cli.utils.recipes import write_recipe

ISTP_STUB = r"""#!/bin/sh
(printf '%s\t' "$@"; echo "gpus=${CUDA_VISIBLE_DEVICES-all}") > "$CALLS.$$" && cat "$CALLS.$$" >> "$CALLS"
[ "$1" != "${FAIL-}" ] || { echo "error: stub failure" >&2; exit 1; }
[ "$1" != "${HANG-}" ] || { echo "pid $$" >&2; exec sleep 600; }
case "$1 $4 $5" in
    "configure --get rounds") echo "${ROUNDS-1}" ;;
    "configure --get guards.stop_early") echo "${STOP_EARLY-false}" ;;
    "configure --get synthesis.vocoder") echo griffin_lim ;;
    "configure --get study.voice.kind") echo u2s ;;
    "configure --get data.lexicon") echo "${LEXICON-}" ;;
    "configure --get "*) ;;
    "best-round --json"*) [ "$3" = "${STOP_AFTER-}" ] && echo '{"stop": true}' || echo '{"stop": false}' ;;
    "best-round "*) [ "$2" = --spoken ] && echo "0 ${BEST-1}" || echo "${BEST-1}" ;;
    configure*) mkdir -p "$3" && touch "$3/config.yaml" ;;
esac
"""


@functools.cache
def get_parser():
    """Return the real CLI with every callback disabled, so that running it only parses."""
    root = typer.main.get_command(app)
    pending_commands = [root]
    while pending_commands:
        command = pending_commands.pop()
        command.callback = lambda **_: None
        pending_commands += getattr(command, "commands", {}).values()
    return root


class StubRecipe:
    """A recipe directory whose `istp` is the stub, and a separate working directory to run it from."""

    def __init__(self, root, directory):
        self.directory = directory
        self.cwd = root / "my work"
        self.cwd.mkdir()
        self.bin_dir = root / "bin dir"
        self.bin_dir.mkdir()
        for name, script in {
            "istp": ISTP_STUB,
            "python3": f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n',
        }.items():
            (self.bin_dir / name).write_text(script)
            (self.bin_dir / name).chmod(0o755)
        self.calls_path = root / "calls"
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(root),
            "CALLS": str(self.calls_path),
            "ISTP_PYTHON": str(self.bin_dir / "python3"),
            "PIP_NO_INDEX": "1",
        }

    def run_script(self, arguments="", script="run.sh", status=0, **env):
        self.calls_path.write_text("")
        command = [self.directory / script, *shlex.split(arguments)]
        result = subprocess.run(command, cwd=self.cwd, env=self.env | env, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        for call in self.get_raw_calls():
            self.parse_call(call)
        return result

    @staticmethod
    def parse_call(arguments):
        assert get_parser().main(arguments, "istp", standalone_mode=False) is None
        if "--get" in arguments:
            assert arguments[-1] in DEFAULTS

    def get_raw_calls(self):
        return [line.split("\t")[:-1] for line in self.calls_path.read_text().splitlines()]

    def resolve_config(self, arguments, **env):
        """Run a stage that needs no data, repeat its `istp configure` with the real CLI, and return the config."""
        self.stderr = self.run_script(f"{arguments} --stage 2 --stop_stage 2", **env).stderr
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(self.cwd)
            app(self.get_raw_calls()[0], standalone_mode=False)
        return load_config([self.directory / "exp/latest/config.yaml"])

    def downgrade_experiment(self, tag):
        """Remove what release 0.4.0 did not store."""
        directory = self.directory / "exp" / tag
        for name in ("config_base.json", "bundled_config.yaml"):
            (directory / name).unlink(missing_ok=True)
        new_options = ("COMMONVOICE_ZH", "VOICEBANK", "commonvoice_", "init_model", "preset_checksum")
        lines = (directory / "options.sh").read_text().splitlines(keepends=True)
        legacy_lines = [line for line in lines if not line.removeprefix("earlier_").startswith(new_options)]
        (directory / "options.sh").write_text("".join(legacy_lines))

    def get_calls(self):
        """Return the previous run's calls, with paths relative to the recipe's directory."""
        lines = self.calls_path.read_text().replace(f"{self.directory}/", "").splitlines()
        return [line.split("\t")[:-1] for line in lines if "--get" not in line]

    def get_steps(self):
        return [" ".join(call).replace(" --exp-dir exp/demo", "") for call in self.get_calls()[1:]]

    def get_option_values(self, option):
        call = self.get_calls()[0]
        return [value for name, value in itertools.pairwise(call) if name == option]

    def add_corpus(self, name, num_speakers=6):
        directory = self.cwd / name
        directory.mkdir(parents=True)
        keys = {
            f"{name[-1]}{speaker_index}-{utterance_index}": f"{name[-1]}{speaker_index}"
            for speaker_index in range(num_speakers)
            for utterance_index in range(3)
        }
        audio = {}
        for key in keys:
            index = len(list(self.cwd.glob("*.wav")))
            audio[key] = f"{index}.wav"
            soundfile.write(self.cwd / audio[key], np.random.default_rng(index).uniform(-0.5, 0.5, 16000), 16000)
        for table, values in {"wav.scp": audio, "text": dict.fromkeys(keys, "hello"), "utt2spk": keys}.items():
            (directory / table).write_text("".join(f"{key} {value}\n" for key, value in values.items()))
        return directory

    def count_utterances(self, option):
        return [
            len((self.directory / path / "utt2lang").read_text().splitlines())
            for path in self.get_option_values(option)
        ]


@pytest.fixture
def attach_stub(tmp_path):
    """A function that returns the StubRecipe for an existing recipe directory."""
    return functools.partial(StubRecipe, tmp_path.resolve())


@pytest.fixture
def create_recipe(tmp_path, attach_stub):
    """A function that writes a recipe with minimal presets, and returns its StubRecipe."""

    def create_stub_recipe(name="librispeech_aishell", directory_name="配方 [a] (JOB's)"):
        directory = tmp_path.resolve() / directory_name
        write_recipe(directory, name)
        for preset in ("demo", "mini", "full"):
            (directory / "conf" / f"{preset}.yaml").write_text("rounds: 3\n")
        return attach_stub(directory)

    return create_stub_recipe


@pytest.fixture
def recipe(create_recipe):
    return create_recipe()
