"""Commands that precede training: the config, phones and features."""

from pathlib import Path
from typing import Annotated

import typer

from istp_cli.commands.options import (
    DEFAULT_EXP_DIR,
    CommandLine,
    ConfigOption,
    DatasetOption,
    ExpDirOption,
    JobOption,
    OverridesArgument,
    RoundOption,
    format_overrides,
    make_files_argument,
)
from istp_cli.errors import ConfigError

DirectoryList = list[Path] | None


def write_config(
    overrides: OverridesArgument = None,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
    train_set: Annotated[Path | None, typer.Option(help="The training data directory.")] = None,
    valid_set: Annotated[DirectoryList, typer.Option(help="A validation data directory; repeatable.")] = None,
    test_set: Annotated[DirectoryList, typer.Option(help="A test data directory; repeatable.")] = None,
    u2s_set: Annotated[Path | None, typer.Option(help="The de-tokenizers' training set, if it differs.")] = None,
    voice_set: Annotated[
        DirectoryList, typer.Option(help="A study's single-speaker sets. Give it three times: train, valid and test.")
    ] = None,
    kmeans_set: Annotated[
        Path | None, typer.Option(help="The subset of the training set that a study fits k-means to.")
    ] = None,
    dump_dir: Annotated[Path | None, typer.Option(help="The output directory for phones and features.")] = None,
    get: Annotated[str | None, typer.Option(metavar="KEY", help="Print one stored setting, and change none.")] = None,
) -> None:
    """Write an experiment's config.yaml. Without --config, edit the stored one.

    \b
    Example:
      istp configure --exp-dir exp/mini rounds=2
    """
    from istp_cli.steps.prepare.configure import configure_experiment, get_stored_setting
    from istp_cli.utils.recipes import warn_if_recipe_outdated

    if get:
        typer.echo(get_stored_setting(exp_dir, get))
        return
    if dump_dir:
        warn_if_recipe_outdated(dump_dir.parent)
    data_settings = {
        "train": train_set,
        "valid": list(map(str, valid_set or ())),
        "test": list(map(str, test_set or ())),
        "u2s_train": u2s_set,
        "dump_dir": dump_dir,
        "voice": list(map(str, voice_set or ())),
        "kmeans_train": kmeans_set,
    }
    configure_experiment(exp_dir, config_files or [], CommandLine.parse(overrides).overrides, data_settings)


def phonemize_transcripts(
    arguments: Annotated[
        list[str] | None, make_files_argument(TEXT="a table of transcripts.", OUT="the phone table to write.")
    ] = None,
    lexicon: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Pronunciations that override the built-in ones.")
    ] = None,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
    dataset_name: DatasetOption = None,
    round_name: RoundOption = None,
) -> None:
    """Convert transcripts to phones.

    Without TEXT and OUT, it converts the experiment's sets, once for all rounds.

    \b
    Example:
      istp g2p data/test/text ark,t:-
    """
    from istp_cli.steps.prepare.g2p import phonemize_file, write_phones

    overrides = format_overrides("data", lexicon=lexicon)
    command_line = CommandLine.parse([*(arguments or ()), *overrides], config_files, "TEXT OUT")
    if command_line.files:
        text_table, output = command_line.files
        config = command_line.load_config() if round_name is None else command_line.load_experiment(exp_dir).config
        phonemize_file(text_table, output, config)
    else:
        write_phones(command_line.load_experiment(exp_dir), dataset_name)


def dump_features(
    arguments: Annotated[
        list[str] | None,
        make_files_argument(DATA_DIR="a data directory.", OUT_DIR="the directory for feats.scp and feats.ark."),
    ] = None,
    encoder: Annotated[
        str | None, typer.Option(metavar="NAME", help="A model on the Hugging Face hub, or its directory.")
    ] = None,
    layer: Annotated[int | None, typer.Option(metavar="L", help="The layer whose output is stored.")] = None,
    precision: Annotated[str | None, typer.Option(help="auto, fp32 or bf16.")] = None,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Only check the disk space that the experiment needs.")
    ] = False,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
    dataset_name: DatasetOption = None,
    job: JobOption = "1/1",
    round_name: RoundOption = None,
) -> None:
    """Run the encoder and store its features.

    Without DATA_DIR and OUT_DIR, it encodes the experiment's sets, once for all rounds.

    \b
    Example:
      istp dump-features data/train dump/train --encoder openai/whisper-base --layer 6
    """
    from istp_cli.pipeline.sharding import Job
    from istp_cli.steps.prepare import dump_features as step

    overrides = format_overrides("encoder", name=encoder, layer=layer, precision=precision)
    command_line = CommandLine.parse([*(arguments or ()), *overrides], config_files, "DATA_DIR OUT_DIR")
    if command_line.files:
        source, output_dir = command_line.files
        config = command_line.load_config() if round_name is None else command_line.load_experiment(exp_dir).config
        step.dump_file_features(source, Path(output_dir), config, Job.parse(job))
        return
    experiment = command_line.load_experiment(exp_dir)
    augmentation = None
    if experiment.config.augment.hours and dataset_name in (None, experiment.train_set):
        from istp_cli.steps.prepare.augment import build_training_augmentation

        augmentation = build_training_augmentation(experiment)
    if estimate:
        step.check_feature_disk_space(experiment, augmentation.total_seconds if augmentation else 0)
        return
    step.dump_features(experiment, dataset_name, Job.parse(job))
    if augmentation:
        augmentation.dump_features(Job.parse(job))


def dump_mels(
    overrides: OverridesArgument = None,
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
    config_files: ConfigOption = None,
    job: JobOption = "1/1",
) -> None:
    """Store the de-tokenizers' training targets: mel spectrograms and F0.

    \b
    Example:
      istp dump-mels --exp-dir exp/mini
    """
    from istp_cli.pipeline.sharding import Job
    from istp_cli.steps.prepare import dump_mels as step

    step.dump_mels(CommandLine.parse(overrides, config_files).load_experiment(exp_dir), Job.parse(job))


def download_pretrained_models(
    model_groups: Annotated[
        list[str], typer.Argument(metavar="GROUP...", help="encoder, vocoder, scorers or text-models.")
    ],
    exp_dir: ExpDirOption = DEFAULT_EXP_DIR,
) -> None:
    """Download the pretrained models that an experiment's config names.

    \b
    Example:
      istp download encoder scorers --exp-dir exp/mini
    """
    from istp_cli.steps.prepare.download import download_models

    download_models(CommandLine().load_experiment(exp_dir).config, model_groups)


def estimate_disk_usage(
    overrides: OverridesArgument = None,
    config_files: ConfigOption = None,
    hours: Annotated[float | None, typer.Option(min=0, help="The total duration of all sets.")] = None,
    data: Annotated[DirectoryList, typer.Option(help="A data directory, instead of --hours; repeatable.")] = None,
    study: Annotated[bool, typer.Option("--study", help="Estimate for the stages of egs/ljspeech_gslm.")] = False,
    u2s_hours: Annotated[
        float, typer.Option(min=0, help="The duration of the de-tokenizers' separate training set, if any.")
    ] = 0,
    u2s_data: Annotated[DirectoryList, typer.Option(help="That set's data directory, instead of --u2s-hours.")] = None,
) -> None:
    """Estimate the disk usage of each stage of a recipe.

    \b
    Example:
      istp estimate-disk --config conf/full.yaml --hours 1000
    """
    from istp_cli.steps.prepare.estimate_disk import estimate_feature_dim, estimate_hours, estimate_stage_bytes

    if (hours is None) == (not data):
        raise ConfigError("the estimate needs the corpus size. Give either --hours N or --data DIR.")
    if hours is None:
        hours = estimate_hours(data or ())
    config = CommandLine.parse(overrides, config_files).load_config()
    stage_bytes = estimate_stage_bytes(config, hours, study, u2s_hours or estimate_hours(u2s_data or ()))
    feature_dim = estimate_feature_dim(config)
    typer.echo(f"Estimated disk usage for {hours:,.1f} h and features of {feature_dim} dimensions, excluding audio:")
    for stage_name, num_bytes in (*stage_bytes.items(), ("total", sum(stage_bytes.values()))):
        typer.echo(f"{stage_name:>14} {num_bytes / 2**30:10,.2f} GiB")
