"""Commands that probe one tokenizer's units, or write the audio of the robustness test."""

import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from istp_cli.commands.metrics import print_metrics
from istp_cli.commands.options import CommandLine, ConfigOption, JsonOption, OverridesArgument, format_overrides
from istp_cli.errors import TableError

if TYPE_CHECKING:
    from istp_cli.evaluation.result_types import TokenizerResults

SystemArgument = Annotated[str, typer.Argument(metavar="UNITS", help="A unit table, or an istp model directory.")]
DataOption = Annotated[Path, typer.Option("--data", metavar="DATA_DIR", help="The utterances' data directory.")]
TrainDataOption = Annotated[
    Path | None,
    typer.Option(metavar="DATA_DIR", help="The probes' training data. [default: most of the test data's speakers]"),
]
AlignmentsOption = Annotated[
    str | None,
    typer.Option(metavar="TABLE", help="One phone label per 10 ms, for PNMI; replaces the built-in aligner."),
]
SYSTEM_NAME = "units"


def probe_content(
    units: SystemArgument,
    data_dir: DataOption,
    overrides: OverridesArgument = None,
    train_data: TrainDataOption = None,
    alignments: AlignmentsOption = None,
    config_files: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Phone error rate of a probe on the deduplicated units; PNMI and codebook usage.

    \b
    Example:
      istp eval content units.txt --data data/test
    """
    command_line = CommandLine.parse(overrides, config_files)
    _print_languages(_run_probe("content", [units], data_dir, command_line, train_data, alignments), as_json)


def probe_speaker(
    units: SystemArgument,
    data_dir: DataOption,
    overrides: OverridesArgument = None,
    config_files: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Speaker identification accuracy of a BiLSTM probe on the units.

    It also prints chance, the accuracy on phones alone, and a positive control.

    \b
    Example:
      istp eval speaker units.txt --data data/test
    """
    _print_languages(_run_probe("speaker", [units], data_dir, CommandLine.parse(overrides, config_files)), as_json)


def probe_prosody(
    units: SystemArgument,
    data_dir: DataOption,
    overrides: OverridesArgument = None,
    train_data: TrainDataOption = None,
    config_files: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """R² of a probe that predicts each phone's duration and F0 from the units.

    UNITS must hold one unit per frame.

    \b
    Example:
      istp eval prosody units.txt --data data/test
    """
    command_line = CommandLine.parse(overrides, config_files)
    _print_languages(_run_probe("prosody", [units], data_dir, command_line, train_data), as_json)


def score_robustness(
    units: SystemArgument,
    data_dir: DataOption,
    overrides: OverridesArgument = None,
    perturbed: Annotated[
        str | None, typer.Option(metavar="TABLE", help="The units of istp perturb's audio, if UNITS lacks them.")
    ] = None,
    config_files: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """UED between each utterance and its copies with noise, reverberation and other perturbations.

    \b
    Example:
      istp eval robustness units.txt --data data/test --perturbed perturbed_units.txt
    """
    tables = [units, perturbed] if perturbed else [units]
    language_scores = _run_probe("robustness", tables, data_dir, CommandLine.parse(overrides, config_files))
    if not any(scores.get("perturbed_utterances") for scores in language_scores.values()):
        raise TableError(
            f"{tables[-1]} holds no perturbed copy of an utterance of {data_dir}.\n"
            "Write them with istp perturb, tokenize them, and give their table with --perturbed."
        )
    _print_languages(language_scores, as_json)


def write_perturbed_audio(
    data_dir: Annotated[Path, typer.Argument(metavar="DATA_DIR", help="The data directory to perturb.")],
    output_dir: Annotated[Path, typer.Argument(metavar="OUT_DIR", help="The data directory to write.")],
    overrides: OverridesArgument = None,
    seconds: Annotated[float | None, typer.Option(help="The duration to perturb per language. [default: 120]")] = None,
    seed: Annotated[int | None, typer.Option(help="The random seed. [default: 0]")] = None,
    config_files: ConfigOption = None,
) -> None:
    """Write the perturbed audio of the robustness test, for another tokenizer to encode.

    \b
    Example:
      istp perturb data/test data/test_perturbed
    """
    option_overrides = format_overrides("eval", perturbed_seconds=seconds, seed=seed)
    config = CommandLine.parse([*(overrides or ()), *option_overrides], config_files).load_config()
    from istp_cli.steps.prepare.write_perturbed import write_perturbed_data_dir

    write_perturbed_data_dir(data_dir, output_dir, config)


def _run_probe(
    probe_name: str,
    sources: list[str],
    data_dir: Path,
    command_line: CommandLine,
    train_data: Path | None = None,
    alignments: str | None = None,
) -> dict[str, dict[str, Any]]:
    from istp_cli.evaluation.system_loader import parse_system_specs

    config = command_line.load_config()
    system_specs = parse_system_specs([f"{SYSTEM_NAME}={source}" for source in sources], "the command")
    from istp_cli.evaluation.cache import ArrayCache
    from istp_cli.steps.evaluate.compare import compare_systems

    with tempfile.TemporaryDirectory() as cache_dir:
        cache = ArrayCache(Path(cache_dir))
        results = compare_systems(
            data_dir, train_data, system_specs, config, cache, [probe_name], alignments=alignments
        )
    return _flatten_by_language(results)


def _flatten_by_language(results: "TokenizerResults") -> dict[str, dict[str, Any]]:
    from istp_cli.metrics.system_names import SPEAKER_CONTROL, TRANSCRIPT_PHONES
    from istp_cli.report.results_view import list_set_results

    language_scores = {}
    for set_results in list_set_results(results, "test"):
        scores = dict(set_results.get_scores(SYSTEM_NAME))
        for key, control_name in (("phones_accuracy", TRANSCRIPT_PHONES), ("control_accuracy", SPEAKER_CONTROL)):
            if control_scores := set_results.get_scores(control_name):
                scores[key] = control_scores["speaker_accuracy"]
                scores["intervals"][key] = control_scores["intervals"]["speaker_accuracy"]
        stats = set_results.stats
        scores.update(stats.get("probes") or {})
        scores.update(stats.get("speaker_probe") or {})
        scores.update(utterances=stats["utterances"], not_in_common=stats["not_in_common"])
        language_scores[set_results.language] = scores
    return language_scores


def _print_languages(language_scores: dict[str, dict[str, Any]], as_json: bool) -> None:
    if as_json:
        typer.echo(json.dumps({"languages": language_scores}))
        return
    for language, scores in language_scores.items():
        typer.echo(language)
        print_metrics(scores, as_json=False, indent="  ")
