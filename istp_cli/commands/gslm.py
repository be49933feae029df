"""`istp study`: the stages of the study of unit width and vocabulary size. --job shards its settings."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from istp_cli.commands.help import create_app
from istp_cli.commands.options import (
    DEFAULT_EXP_DIR,
    CommandLine,
    ConfigOption,
    ExpDirOption,
    JobOption,
    JsonOption,
    OverridesArgument,
)

if TYPE_CHECKING:
    from istp_cli.gslm.graph import Study

HELP_TEXT = """Run a stage of the study of unit width and vocabulary size (egs/ljspeech_gslm).

\b
Example:
  istp study report --exp-dir exp/mini
"""


def load_study(overrides: list[str] | None, config_files: list[Path] | None, exp_dir: Path) -> "Study":
    """Open the study in `exp_dir`, with the command's `overrides` and `config_files`."""
    from istp_cli.gslm.graph import Study

    return Study(CommandLine.parse(overrides, config_files).load_experiment(exp_dir))


def build_tokenizers(
    overrides: OverridesArgument = None,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
    job: JobOption = "1/1",
) -> None:
    """Fit k-means for each width and vocabulary size, and import the external tokenizers.

    \b
    Example:
      istp study tokenizers --exp-dir exp/mini
    """
    from istp_cli.gslm import units
    from istp_cli.pipeline.sharding import Job

    units.build_tokenizers(load_study(overrides, config_files, exp_dir), Job.parse(job))


def score_units(
    overrides: OverridesArgument = None,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
    job: JobOption = "1/1",
) -> None:
    """Extract and deduplicate each setting's units, and score their bitrate and content.

    \b
    Example:
      istp study units --exp-dir exp/mini
    """
    from istp_cli.gslm import units
    from istp_cli.pipeline.sharding import Job

    units.extract_and_score_units(load_study(overrides, config_files, exp_dir), Job.parse(job))


def train_tts_models(
    overrides: OverridesArgument = None,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
    job: JobOption = "1/1",
) -> None:
    """Train each setting's single-speaker unit-to-speech model.

    \b
    Example:
      istp study voices --exp-dir exp/mini
    """
    from istp_cli.gslm import train
    from istp_cli.pipeline.sharding import Job

    train.train_tts_models(load_study(overrides, config_files, exp_dir), Job.parse(job))


def score_resynthesis(
    overrides: OverridesArgument = None,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
    job: JobOption = "1/1",
) -> None:
    """Resynthesize the single-speaker test set from its units, and score the result.

    \b
    Example:
      istp study resynthesize --exp-dir exp/mini
    """
    from istp_cli.gslm import resynthesis
    from istp_cli.pipeline.sharding import Job

    resynthesis.resynthesize_test_set(load_study(overrides, config_files, exp_dir), Job.parse(job))


def score_continuations(
    overrides: OverridesArgument = None,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
    job: JobOption = "1/1",
) -> None:
    """Continue prompts with the settings that pass the WER gate, and score the result.

    \b
    Example:
      istp study continue --exp-dir exp/mini
    """
    from istp_cli.gslm import continuation
    from istp_cli.pipeline.sharding import Job

    continuation.continue_prompts(load_study(overrides, config_files, exp_dir), Job.parse(job))


def judge_continuations(
    overrides: OverridesArgument = None, exp_dir: ExpDirOption = DEFAULT_EXP_DIR, config_files: ConfigOption = None
) -> None:
    """Compare the continuations of every pair of settings with an LLM judge.

    \b
    Example:
      istp study judge --exp-dir exp/mini
    """
    from istp_cli.gslm import judge

    judge.judge_continuations(load_study(overrides, config_files, exp_dir))


def write_listening_pages(
    overrides: OverridesArgument = None, exp_dir: ExpDirOption = DEFAULT_EXP_DIR, config_files: ConfigOption = None
) -> None:
    """Write blinded MOS and AB test pages for the continuations.

    \b
    Example:
      istp study listening --exp-dir exp/mini
    """
    from istp_cli.gslm import judge

    judge.write_listening_pages(load_study(overrides, config_files, exp_dir))


def write_report(
    overrides: OverridesArgument = None,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write RESULTS.md, results.json and report.html.

    \b
    Example:
      istp study report --exp-dir exp/mini
    """
    from istp_cli.gslm.results import collect_study_results
    from istp_cli.report.render import write_gslm_reports

    study = load_study(overrides, config_files, exp_dir)
    results = collect_study_results(study)
    summary = write_gslm_reports(results, study.experiment.directory)
    typer.echo(json.dumps(results) if as_json else summary)


app = create_app(
    {
        "Stages": {
            "tokenizers": build_tokenizers,
            "units": score_units,
            "voices": train_tts_models,
            "resynthesize": score_resynthesis,
            "continue": score_continuations,
            "judge": judge_continuations,
            "listening": write_listening_pages,
            "report": write_report,
        }
    },
    HELP_TEXT,
)
