"""Commands that write a report on an experiment or on any tokenizers, and the `istp eval` group."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from istp_cli.commands import judge, metrics, probes
from istp_cli.commands.help import SectionedGroup, create_app
from istp_cli.commands.model_selection import resolve_round_index
from istp_cli.commands.options import (
    DEFAULT_EXP_DIR,
    CommandLine,
    ConfigOption,
    ExpDirOption,
    JsonOption,
    OverridesArgument,
    RoundOption,
    is_override,
    make_files_argument,
)
from istp_cli.errors import ConfigError, StepError

if TYPE_CHECKING:
    from istp_cli.evaluation.result_types import TokenizerResults

BaselineOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The baseline of the paired significance tests.")
]
SYSTEM_HELP = "Another tokenizer's unit table, or an istp model directory. Repeat a NAME to give it more tables."
OPTIONS_WITH_VALUES = ("--compare", "--reference", "--exp-dir", "--config", "--job")


class EvalGroup(SectionedGroup):
    """A command group that also accepts `key=value` overrides, which it would otherwise read as command names."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        positional_indices = [
            index for index in range(len(args)) if index == 0 or args[index - 1] not in OPTIONS_WITH_VALUES
        ]
        if not any(args[index] in self.commands for index in positional_indices):
            override_indices = [index for index in positional_indices if is_override(args[index])]
            ctx.meta["overrides"] = [args[index] for index in override_indices]
            args = [argument for index, argument in enumerate(args) if index not in override_indices]
        return super().parse_args(ctx, args)


def score_experiment(
    context: typer.Context,
    round_name: Annotated[str | None, typer.Option("--round", metavar="K", help="The last round to score.")] = None,
    other_systems: Annotated[
        list[str] | None, typer.Option("--compare", metavar="NAME=TABLE", help=SYSTEM_HELP)
    ] = None,
    reference: BaselineOption = None,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
    as_json: JsonOption = False,
    job: Annotated[
        str | None, typer.Option(metavar="J/N", help="Only cache shard J of N of the work, for a final istp eval.")
    ] = None,
    recognizer_only: Annotated[
        bool, typer.Option("--recognizer-only", help="Only train the phone recognizer control, before the jobs.")
    ] = False,
) -> None:
    """Score an experiment, or compute one metric on any tables.

    Without a COMMAND, it writes the experiment's RESULTS.md, results.json and report.html.

    \b
    Example:
      istp eval --exp-dir exp/mini --compare hubert=hubert_units.txt
    """
    if context.invoked_subcommand:
        if job or recognizer_only:
            raise ConfigError(
                f"--job and --recognizer-only cannot precede the command {context.invoked_subcommand}. "
                "Omit the command, or give its own options after it."
            )
        return
    from istp_cli.evaluation.system_loader import parse_system_specs
    from istp_cli.pipeline.sharding import Job

    if sum([job is not None, recognizer_only, as_json]) > 1:
        raise ConfigError("--job, --recognizer-only and --json exclude each other. Give at most one of them.")
    parsed_job = None if job is None else Job.parse(job)
    experiment = CommandLine.parse(context.meta["overrides"], config_files).load_experiment(exp_dir)
    system_specs = parse_system_specs(other_systems or [], "--compare", in_experiment=True)
    last_round = None if round_name is None else resolve_round_index(round_name, exp_dir)
    from istp_cli.steps.evaluate.baselines import run_phone_recognizer_step
    from istp_cli.steps.evaluate.evaluate import evaluate_experiment
    from istp_cli.steps.evaluate.evaluate_job import run_evaluation_job
    from istp_cli.steps.evaluate.plan import EvaluationPlan
    from istp_cli.steps.evaluate.score_synthesis import GenerationEvaluator

    plan = EvaluationPlan(experiment, last_round, system_specs, reference)
    if recognizer_only:
        run_phone_recognizer_step(experiment)
        return
    if parsed_job:
        run_evaluation_job(plan, parsed_job)
        return
    results = evaluate_experiment(plan)
    if generation_results := GenerationEvaluator.load_current_results(experiment):
        results["generation"] = generation_results
    _write_and_print_results(results, experiment.directory, as_json)


def score_generation(
    arguments: Annotated[
        list[str] | None,
        make_files_argument(META_LST="a Seed-TTS list.", WAV_DIR="the speech that a system generated for it."),
    ] = None,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
    as_json: JsonOption = False,
    job: Annotated[str | None, typer.Option(metavar="J/N", help="Only run the scorers, on shard J of N.")] = None,
) -> None:
    """WER, speaker similarity, predicted MOS and speaking rate of generated speech.

    Without META_LST and WAV_DIR, it scores the experiment's speech and updates its report.

    \b
    Example:
      istp eval generation meta.lst generated --json
    """
    command_line = CommandLine.parse(arguments, config_files, "META_LST WAV_DIR")
    if command_line.files and job:
        raise ConfigError("--job applies only to an experiment's speech. Omit it, or omit META_LST WAV_DIR.")
    if command_line.files:
        from istp_cli.steps.evaluate.score_synthesis import score_audio_directory

        meta_list, audio_dir = map(Path, command_line.files)
        scores = score_audio_directory(meta_list, audio_dir, command_line.load_config().generation)
        typer.echo(json.dumps(scores, indent=None if as_json else 1))
        return
    from istp_cli.pipeline.sharding import Job
    from istp_cli.report.render import format_generation_summary, write_reports
    from istp_cli.steps.evaluate.score_synthesis import GenerationEvaluator

    experiment = command_line.load_experiment(exp_dir)
    results_path = experiment.directory / "results.json"
    if not results_path.exists():
        raise StepError(
            f"{results_path} does not exist, and these scores are added to it.\n"
            f"Make it with: {experiment.graph.format_command('eval')}"
        )
    if job:
        GenerationEvaluator(experiment).run_scorers(Job.parse(job))
        return
    generation_results = GenerationEvaluator(experiment).compute_results()
    results = json.loads(results_path.read_bytes()) | {"generation": generation_results}
    write_reports(results, experiment.directory)
    typer.echo(json.dumps(generation_results) if as_json else format_generation_summary(results, experiment.directory))


def compare_tokenizers(
    data_dir: Annotated[Path, typer.Argument(metavar="DATA_DIR", help="The data directory of the test utterances.")],
    units: Annotated[list[str], typer.Option("--units", metavar="NAME=TABLE", help=SYSTEM_HELP)],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME=TABLE]... [KEY=VALUE]...", help="More tokenizers, and config overrides."),
    ] = None,
    train_data: probes.TrainDataOption = None,
    alignments: probes.AlignmentsOption = None,
    reference: BaselineOption = None,
    output_dir: Annotated[Path, typer.Option("--out-dir", help="The report's directory.")] = Path("exp/compare"),
    config_files: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write one report on several tokenizers.

    All are scored on their common keys, with the same deduplication, splits and probe budget.

    \b
    Example:
      istp compare data/test --units istp=istp_units.txt --units hubert=hubert_units.txt
    """
    from istp_cli.evaluation.system_loader import parse_system_specs

    # Users write `--units a=x b=y`, so an argument whose key is no config section is another tokenizer.
    overrides = list(filter(_is_config_override, arguments or ()))
    extra_systems = [argument for argument in arguments or () if argument not in overrides]
    system_specs = parse_system_specs([*units, *extra_systems], "--units")
    config = CommandLine.parse(overrides, config_files).load_config()
    if (output_dir / "config.yaml").exists():
        raise ConfigError(
            f"{output_dir} is an experiment, which has its own report. Use istp eval --compare, or another --out-dir."
        )
    from istp_cli.evaluation.cache import ArrayCache
    from istp_cli.steps.evaluate.compare import compare_systems

    cache = ArrayCache(output_dir / "cache")
    results = compare_systems(
        data_dir, train_data, system_specs, config, cache, reference=reference, alignments=alignments
    )
    _write_and_print_results(results, output_dir, as_json)


def print_best_round(
    overrides: OverridesArgument = None,
    round_name: RoundOption = None,
    synthesis_rounds: Annotated[
        bool, typer.Option("--spoken", help="Print the rounds that get a de-tokenizer instead.")
    ] = False,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the best round on the validation sets.

    With --round K, it considers rounds 0 to K only. The reasons go to stderr.

    \b
    Example:
      istp best-round --exp-dir exp/mini
    """
    from istp_cli.steps.tokenizer import select_round as step

    experiment = CommandLine.parse(overrides, config_files).load_experiment(exp_dir)
    if synthesis_rounds:
        typer.echo(" ".join(map(str, step.get_synthesis_rounds(experiment))))
        return
    last_round = step.get_last_round(experiment) if round_name is None else resolve_round_index(round_name, exp_dir)
    selection = step.compare_rounds(experiment, last_round)
    for round_index, reason in enumerate(selection.reasons):
        typer.echo(f"round {round_index}: {reason}", err=True)
    if as_json:
        typer.echo(json.dumps({**selection.to_dict(), "stop": step.should_stop_early(experiment, last_round)}))
    else:
        typer.echo(step.select_best_round(experiment, last_round))


def _is_config_override(argument: str) -> bool:
    from istp_cli.config import Config

    return is_override(argument) and argument.partition("=")[0].partition(".")[0] in Config.model_fields


def _write_and_print_results(results: "TokenizerResults", output_dir: Path, as_json: bool) -> None:
    from istp_cli.report.render import format_terminal_summary, write_reports

    write_reports(results, output_dir)
    typer.echo(json.dumps(results) if as_json else format_terminal_summary(results, output_dir))


app = create_app(
    {
        "Metrics of unit tables": {
            "agreement": metrics.score_agreement,
            "consistency": metrics.score_consistency,
            "bitrate": metrics.score_bitrate,
            "abx": metrics.score_abx,
        },
        "Probes and robustness": {
            "content": probes.probe_content,
            "speaker": probes.probe_speaker,
            "prosody": probes.probe_prosody,
            "robustness": probes.score_robustness,
        },
        "Metrics of generated speech": {
            "generation": score_generation,
            "resynthesis": judge.score_resynthesis,
            "continuation": judge.score_continuations,
        },
    },
    group_class=EvalGroup,
)
app.callback(invoke_without_command=True)(score_experiment)
