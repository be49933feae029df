"""Commands that score any system's speech or continuations, with models or with listeners."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from istp_cli.commands.help import create_app
from istp_cli.commands.metrics import print_metrics
from istp_cli.commands.options import CommandLine, ConfigOption, JsonOption, OverridesArgument
from istp_cli.errors import ConfigError, TableError

LISTENING_HELP = """Create blinded listening tests, and analyze their ratings.

\b
Example:
  istp listening pages mos_test a=a/wav.scp b=b/wav.scp
"""


def score_resynthesis(
    data_dir: Annotated[Path, typer.Argument(metavar="DATA_DIR", help="The ground-truth recordings and their text.")],
    wav_scp: Annotated[str, typer.Argument(metavar="WAV_SCP", help="Resynthesized speech, with DATA_DIR's keys.")],
    overrides: OverridesArgument = None,
    config_files: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """WER, MCD, log-F0 RMSE and predicted MOS of resynthesized speech.

    \b
    Example:
      istp eval resynthesis data/test resynthesized/wav.scp
    """
    from istp_cli.kaldi.data_dir import DataDir, load_utterances

    config = CommandLine.parse(overrides, config_files).load_config()
    dataset = DataDir.load(data_dir, config.audio.channel)
    transcripts = dataset.text or {}
    generated = {utterance.key: utterance for utterance in load_utterances(wav_scp)}
    if not generated or generated.keys() - transcripts.keys():
        raise TableError(
            f"{wav_scp} is empty, or {data_dir} has no text for some of its keys. Give its source data directory."
        )
    from istp_cli.evaluation import synthesis
    from istp_cli.evaluation.scorers.runner import ScorerRunner

    references = {utterance.key: utterance for utterance in dataset.utterances}
    scores = synthesis.score_resynthesis(generated, references, transcripts, ScorerRunner(config.generation), wav_scp)
    _print_scores(scores, "heard", as_json, scope="resynthesis")


def score_continuations(
    text: Annotated[Path, typer.Argument(metavar="TEXT", help="A table of transcripts.")],
    overrides: OverridesArgument = None,
    config_files: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Perplexity and VERT of the transcripts of continuations.

    \b
    Example:
      istp eval continuation transcripts.txt
    """
    from istp_cli.kaldi.tables import read_table

    config = CommandLine.parse(overrides, config_files).load_config().study.continuation
    transcripts = read_table(text, allow_empty=True)
    if len(transcripts) < 2:
        raise TableError(f"{text} has {len(transcripts)} transcripts. Give two or more, since VERT compares them.")
    from istp_cli.evaluation import ulm
    from istp_cli.evaluation.scorers.text_lm import TextLanguageModel

    language_model = TextLanguageModel(config.text_model, "study.continuation.text_model")
    _print_scores(ulm.score_continuations(transcripts, language_model), "each", as_json)


def judge_transcripts(
    first_table: Annotated[Path, typer.Argument(metavar="FIRST", help="One system's table of transcripts.")],
    second_table: Annotated[Path, typer.Argument(metavar="SECOND", help="Another system's, with the same keys.")],
    overrides: OverridesArgument = None,
    cache_dir: Annotated[Path, typer.Option("--cache", help="The cache of the judge's answers.")] = Path("exp/judge"),
    config_files: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare two systems' continuations with an LLM judge.

    The score ranges from 1, where FIRST always wins, to -1, where SECOND does.

    \b
    Example:
      istp judge a.txt b.txt
    """
    from istp_cli.evaluation.scorers.llm_judge import LLMJudge
    from istp_cli.evaluation.ulm import judge_systems
    from istp_cli.kaldi.tables import read_table

    transcripts = {
        "first": read_table(first_table, allow_empty=True),
        "second": read_table(second_table, allow_empty=True),
    }
    config = CommandLine.parse(overrides, config_files).load_config()
    results = judge_systems(transcripts, LLMJudge(config.study.judge, cache_dir))
    (pair,) = results["pairs"]
    scores = {key: value for key, value in pair.items() if key not in transcripts}
    print_metrics(scores | {"model": results["model"], "prompts": results["prompts"]}, as_json)


def write_listening_pages(
    output_dir: Annotated[Path, typer.Argument(metavar="OUT_DIR", help="The test's directory.")],
    systems: Annotated[
        list[str], typer.Argument(metavar="NAME=WAV_SCP...", help="Each system's speech, with the same keys.")
    ],
    item_count: Annotated[int, typer.Option("--items", min=1, help="The number of keys to sample.")] = 20,
) -> None:
    """Write OUT_DIR/pages for the listeners, and the answer key OUT_DIR/key.json.

    \b
    Example:
      istp listening pages mos_test a=a/wav.scp b=b/wav.scp
    """
    from istp_cli.kaldi.data_dir import load_utterances
    from istp_cli.steps.evaluate.listening_test import write_listening_test

    sources = {name: source for name, _, source in (system.partition("=") for system in systems)}
    if len(sources) < len(systems) or not (all(sources) and all(sources.values())):
        raise ConfigError("write each system as NAME=WAV_SCP, with a unique NAME.")
    utterances = {
        name: {utterance.key: utterance for utterance in load_utterances(source)} for name, source in sources.items()
    }
    write_listening_test(utterances, {}, output_dir, item_count)


def print_listening_stats(
    test_dir: Annotated[Path, typer.Argument(metavar="TEST_DIR", help="The directory that holds key.json.")],
    ratings: Annotated[list[Path], typer.Argument(metavar="CSV...", help="The listeners' rating files.")],
    as_json: JsonOption = False,
) -> None:
    """MOS with Mann-Whitney tests, AB preferences, and Spearman's correlation with each automatic score.

    \b
    Example:
      istp listening stats mos_test listener1.csv listener2.csv
    """
    from istp_cli.steps.evaluate.listening_test import summarize_ratings

    typer.echo(json.dumps(summarize_ratings(test_dir, ratings), indent=None if as_json else 1, ensure_ascii=as_json))


def _print_scores(scores: Mapping[str, Any], per_utterance_key: str, as_json: bool, scope: str = "") -> None:
    print_metrics({key: value for key, value in scores.items() if as_json or key != per_utterance_key}, as_json, scope)


listening_app = create_app(
    {"Commands": {"pages": write_listening_pages, "stats": print_listening_stats}}, LISTENING_HELP
)
