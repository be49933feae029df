"""run.sh, with the real stage 1 scripts and launcher, and the istp stub of conftest.py."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from istp_cli.config import Config
from istp_cli.config.loader import DEFAULTS, load_config
from istp_cli.models.metadata import ModelMetadata

# Like Kaldi's run.pl, it passes its arguments to a shell unquoted.
KALDI_LAUNCHER = r"""#!/usr/bin/env bash
[ "$1" != --gpu ] || shift 2
last=1
[[ $1 != JOB=1:* ]] || { last=${1#*:}; shift; }
for job in $(seq "$last"); do
    log=${1//JOB/$job} words=${*:2}
    mkdir -p "${log%/*}" && bash -c "(echo $OMP_NUM_THREADS threads; ${words//JOB/$job}) > $log" || exit 1
done
"""


def test_demo_runs_all_steps_and_prints_extract_command(recipe):
    result = recipe.run_script()
    assert recipe.get_steps() == [
        *(f"validate data/demo_{name}" for name in ("train", "valid", "test")),
        *("g2p", "dump-features --estimate", "dump-features --job 1/1"),
        *("train-s2u-fsq", "extract --round 0 --job 1/1", "dedup --round 0"),
        *("train-t2u --round 0", "decode-t2u --round 0 --job 1/1"),
        *("train-s2u-ctc --round 1", "extract --round 1 --job 1/1", "dedup --round 1"),
        *("train-t2u --round 1", "decode-t2u --round 1 --job 1/1", "eval", "best-round"),
    ]
    assert (recipe.directory / "exp/latest/round1/log/dedup.log").exists()
    assert "synthetic" in result.stdout
    istp_path = str(recipe.bin_dir / "istp")
    model_dir = str(recipe.directory / "exp/demo/round1/s2u")
    assert shlex.split(result.stdout.splitlines()[-1]) == [
        istp_path,
        "extract",
        "--model",
        model_dir,
        "your.wav",
        "ark,t:-",
    ]


def test_selects_stages_by_number_or_name(recipe):
    recipe.run_script(
        "--preset demo --stage=phones --stop-stage 100 --skip_stages '4 rounds 7,8 generation pack' --nj 3 --ngpu 0"
    )
    shards = [f"dump-features --job {job}/3" for job in (1, 2, 3)]
    eval_shards = [f"eval --job {job}/3" for job in (1, 2, 3)]
    steps = recipe.get_steps()
    assert sorted(steps[:5]) == ["dump-features --estimate", *shards, "g2p"]
    assert [steps[5], *sorted(steps[6:9]), *steps[9:]] == ["eval --recognizer-only", *eval_shards, "eval", "best-round"]
    assert recipe.calls_path.read_text().endswith("gpus=\n")


def test_stages_7_to_10_use_round_0_and_best_round(recipe):
    result = recipe.run_script("--preset demo --stage u2s", BEST="3")
    assert recipe.get_steps() == [
        *("best-round --spoken", "dump-mels --job 1/1"),
        *(
            step
            for round_index in (0, 3)
            for step in (f"align --round {round_index} --job 1/1", f"train-u2s --round {round_index}")
        ),
        "best-round --spoken",
        *(
            f"{command} --round {round_index} --job 1/1"
            for round_index in (0, 3)
            for command in ("synthesize", "convert")
        ),
        *("eval generation", "pack exp/demo/packed --round best"),
    ]
    assert "--round 3 --text" in result.stdout
    recipe.run_script("--preset demo --stage 7", status=1, FAIL="best-round")
    assert "train-u2s --round best" in recipe.run_script("--preset demo --stage 7 --dry_run true").stdout


def test_u2s_set_is_imported_and_tokenized_only_in_stage_7(recipe):
    recipe.add_corpus("a")
    recipe.add_corpus("voices b")
    recipe.run_script("--train_set a --u2s_set 'voices b' --stop_stage 7")
    assert recipe.count_utterances("--u2s-set") == [18]
    name = Path(*recipe.get_option_values("--u2s-set")).name
    u2s_commands = [step.split()[0] for step in recipe.get_steps() if f"--set {name}" in step]
    assert u2s_commands == ["g2p", "dump-features", *["extract", "decode-t2u"] * 2]


def test_stops_early_after_round_without_improvement(recipe):
    def run_rounds(**env):
        result = recipe.run_script("--preset demo --stage 5", ROUNDS="4", STOP_AFTER="2", **env)
        return [step[-1] for step in recipe.get_steps() if step.startswith("train-s2u-ctc")], result.stdout

    rounds, message = run_rounds(STOP_EARLY="true", BEST="1")
    assert rounds == ["1", "2"]
    assert "round1/s2u" in message
    assert run_rounds()[0] == ["1", "2", "3", "4"]
    recipe.run_script("--preset demo --stage 5", status=1, ROUNDS="4", STOP_EARLY="true", FAIL="best-round")
    assert recipe.get_steps()[-1].startswith("best-round --round 1")


def test_passes_compare_tables_to_stage_6_as_absolute_paths(recipe):
    for name in ("my units", "b.scp", "c"):
        (recipe.cwd / name).touch()
    recipe.run_script("--preset demo --stage 6 --compare 'a=my units b=scp:b.scp' --compare a=ark,t:c")
    tables = [f"a={recipe.cwd}/my units", f"b=scp:{recipe.cwd}/b.scp", f"a=ark,t:{recipe.cwd}/c"]
    assert recipe.get_calls()[1][2:7:2] == tables
    assert "does not exist" in recipe.run_script("--preset demo --compare a=missing", status=2).stderr


def test_ablations_inherit_config_and_are_added_to_report(recipe):
    assert "no rounds to compare with" in recipe.run_script(script="ablations.sh", status=2).stderr
    recipe.run_script("--preset mini --tag base --stage 4 --set seed=7")
    assert "fine_tune" in recipe.run_script("--tag base --ablations finetune", script="ablations.sh", status=2).stderr
    recipe.run_script("--tag base", script="ablations.sh")
    configure_calls = [call for call in recipe.get_calls() if call[0] == "configure"]
    for call, override in zip(
        configure_calls, ["loop.dedup=false", "loop.weights=previous", "loop.targets=self"], strict=True
    ):
        assert {override, "seed=7", f"{call[2]}/config.yaml"} <= set(call)
    assert recipe.get_calls()[-1][-2:] == ["--compare", "self_train=exp/base_self_train/round1"]
    assert (recipe.directory / "exp/latest").resolve().name == "base"


def test_stage_script_runs_standalone(recipe):
    recipe.run_script("--preset demo", script="stages/02_phones.sh")
    assert recipe.get_steps() == ["g2p"]


@pytest.mark.parametrize(
    ("arguments", "rounds"), [("--preset mini", 3), ("--preset full --rounds 0", 0), ("--set rounds=2", 2)]
)
def test_dry_run_prints_commands_and_writes_nothing(recipe, arguments, rounds):
    original_paths = set(recipe.directory.rglob("*"))
    commands = [shlex.split(line) for line in recipe.run_script(f"{arguments} --dry_run true").stdout.splitlines()]
    assert sum("train-s2u-ctc" in command for command in commands) == rounds
    assert commands[-1][-4:-1] == ["istp", "eval", "--exp-dir"]
    assert set(recipe.directory.rglob("*")) == original_paths
    assert [call[0] for call in recipe.get_calls()] == ["estimate-disk"]


def test_dry_run_estimates_the_u2s_set_separately(recipe):
    for option, expected_hours in (("", "5000"), ("--emilia_hours 20", "20"), ("--emilia_hours inf", "96700")):
        recipe.run_script(f"--preset full {option} --dry_run true", EMILIA="emilia")
        assert recipe.get_option_values("--u2s-hours") == [expected_hours]
    train_directory = recipe.add_corpus("a")
    u2s_directory = recipe.add_corpus("b")
    recipe.run_script("--train_set a --u2s_set b --dry_run true")
    assert recipe.get_option_values("--data") == [str(train_directory)]
    assert recipe.get_option_values("--u2s-data") == [str(u2s_directory)]


def test_multi_gpu_run_trains_with_torchrun_and_gives_each_shard_one_gpu(recipe):
    result = recipe.run_script(
        "--preset demo --stage 4 --stop_stage 4 --ngpu 4 --num_nodes 2 --dry_run", ISTP_BACKEND="slurm"
    )
    train, extract = (shlex.split(line) for line in result.stdout.splitlines()[1:3])
    assert train[:7] == ["utils/run_slurm.py", "--config", "conf/slurm.conf", "--gpu", "4", "--num-nodes", "2"]
    assert train[8:13] == ["utils/torchrun.sh", "4", "2", "istp", "train-s2u-fsq"]
    assert extract[3:5] == ["--gpu", "1"]


def test_kaldi_launcher_divides_cores_and_rejects_shell_metacharacters(create_recipe, tmp_path):
    launcher = tmp_path / "run.pl"
    launcher.write_text(KALDI_LAUNCHER)
    launcher.chmod(0o755)
    recipe = create_recipe(directory_name="配方-1.0")
    recipe.run_script("--stop_stage 3 --nj 2", ISTP_BACKEND=str(launcher), OMP_NUM_THREADS="6")
    assert recipe.get_steps()[-2:] == ["dump-features --job 1/2", "dump-features --job 2/2"]
    assert (recipe.directory / "exp/demo/log/dump-features.2.log").read_text() == "3 threads\n"
    assert (recipe.directory / "exp/demo/log/g2p.log").read_text() == "6 threads\n"
    for tag in ("a b", "a;b", "$(a)", "a[1]", "a\\b"):
        assert (
            "does not quote"
            in recipe.run_script(f"--tag {shlex.quote(tag)}", status=2, ISTP_BACKEND=str(launcher)).stderr
        )
        assert not recipe.get_calls()


@pytest.mark.parametrize(("stop_stage", "resources"), [(6, "encoder"), (10, "encoder vocoder scorers")])
def test_download_only_prepares_data_and_downloads_stage_resources(recipe, stop_stage, resources):
    recipe.run_script(f"--download_only true --stop_stage {stop_stage}")
    assert [step for step in recipe.get_steps() if not step.startswith("validate")] == [f"download {resources}"]


def test_full_adds_test_sets_of_configured_corpora(recipe):
    recipe.run_script("--preset full --stage 2 --stop_stage 2", VCTK="vctk")
    recipe.run_script("--tag full --stage 6")
    names = ["clean", "other", "aishell", "vctk"]
    assert recipe.get_option_values("--test-set") == [f"data/full_test_{name}" for name in names]


def test_user_directories_are_merged_and_split_without_modification(recipe):
    sources = [recipe.add_corpus("set a"), recipe.add_corpus("b")]
    recipe.run_script("""--preset full --train_set "'set a' b" --stop_stage 1""")
    assert [recipe.count_utterances(f"--{role}-set") for role in ("train", "valid", "test")] == [[30], [3], [3]]
    assert all(len(list(source.iterdir())) == 3 for source in sources)
    assert not (recipe.directory / "downloads").exists()
    assert [call[:2] for call in recipe.get_calls()[1:]] == [["validate", str(source)] for source in sources]


def test_explicit_sets_are_not_split_and_resolve_by_name(recipe):
    recipe.add_corpus("set a")
    recipe.add_corpus("x/b", 1)
    (recipe.directory / "data").mkdir()
    recipe.add_corpus("b", 2).rename(recipe.directory / "data/b")
    recipe.run_script("--train_set 'set a' --valid_set b --test_sets 'x/b data/b' --train_hours 0.001 --stop_stage 1")
    assert [recipe.count_utterances(f"--{role}-set") for role in ("train", "valid", "test")] == [[4], [6], [3, 6]]


def test_stage_1_validates_with_configured_lexicon(recipe):
    source_dir = recipe.add_corpus("a")
    lexicon_path = recipe.cwd / "my lexicon"
    lexicon_path.touch()
    recipe.run_script("--train_set a --stop_stage 1", LEXICON=str(lexicon_path))
    assert recipe.get_calls()[1] == ["validate", str(source_dir), "--lexicon", str(lexicon_path)]


def test_preset_set_is_not_imported(recipe):
    (recipe.directory / "data").mkdir()
    recipe.add_corpus("a").rename(recipe.directory / "data/mini_train")
    recipe.add_corpus("b").rename(recipe.directory / "data/mini_test")
    recipe.run_script("--train_set mini_train --valid_set mini_test --test_sets mini_test --stop_stage 1")
    assert recipe.get_option_values("--train-set") == ["data/mini_train"]


def test_resumed_run_restores_options(recipe, tmp_path):
    recipe.add_corpus("a")
    (recipe.cwd / "my.yaml").touch()
    recipe.run_script(
        "--tag x --preset mini --train_set a --config my.yaml --set 'a=[1, 2] b=*' --rounds 2 --stop_stage 1"
    )
    initial_call = recipe.get_calls()[0]
    assert initial_call[-3:] == ["a=[1, 2]", "b=*", "rounds=2"]
    assert recipe.get_option_values("--config") == ["conf/mini.yaml", str(recipe.cwd / "my.yaml")]
    initial_call[initial_call.index("conf/mini.yaml")] = "exp/x/config.yaml"
    tables = {path: path.read_bytes() for path in recipe.directory.glob("data/*/wav.scp")}

    recipe.cwd = tmp_path
    result = recipe.run_script("--tag x --stage 5")
    assert recipe.get_calls()[0] == initial_call
    assert "synthetic" not in result.stdout
    recipe.run_script("--tag x --stop_stage 1 --set a=3 --set c=4")
    assert recipe.get_calls()[0] == [*initial_call[:-3], "b=*", "rounds=2", "a=3", "c=4"]
    assert {path: path.read_bytes() for path in tables} == tables
    recipe.run_script("--tag x --stage 6 --set ''")
    assert recipe.get_calls()[0] == initial_call[:-3]


def test_run_from_stage_1_without_tag_restores_no_options(recipe):
    recipe.add_corpus("a")
    recipe.run_script("--train_set a --train_hours 0.001 --stop_stage 1")
    recipe.run_script("--train_set a --stop_stage 1")
    assert recipe.count_utterances("--train-set") == [12]


def test_stored_config_is_unaffected_by_preset_change(recipe):
    (recipe.directory / "conf/mini.yaml").write_text("rounds: 3\nencoder: {name: old/encoder}\ns2u: {width: 64}")
    (recipe.cwd / "my.yaml").write_text("seed: 5\ns2u: {layers: 1}")
    initial_config = recipe.resolve_config("--preset mini --config my.yaml --set s2u.width=32")
    (recipe.directory / "conf/mini.yaml").write_text("rounds: 2\nencoder: {name: new/encoder}\naugment: {hours: 9}")
    assert recipe.resolve_config("--preset mini") == initial_config
    assert "keeps its stored config" in recipe.stderr

    (recipe.cwd / "my.yaml").write_text("seed: 6")
    edited_config = recipe.resolve_config("--tag mini --set t2u.max_units=77")
    assert (edited_config.seed, edited_config.s2u.layers, edited_config.s2u.width) == (6, DEFAULTS["s2u.layers"], 32)
    assert (edited_config.t2u.max_units, edited_config.encoder.name) == (77, "old/encoder")
    cleared_config = recipe.resolve_config("--tag mini --set '' --config ''")
    assert (cleared_config.seed, cleared_config.s2u.width, cleared_config.encoder.name) == (0, 64, "old/encoder")

    assert recipe.resolve_config("--preset mini --tag new").encoder.name == "new/encoder"
    assert recipe.resolve_config("--preset full --tag mini").encoder.name == DEFAULTS["encoder.name"]


@pytest.mark.parametrize("is_legacy", [False, True])
def test_stored_sets_and_bundled_config_are_pinned(recipe, is_legacy):
    paper_config_path = recipe.directory / "conf/paper.yaml"
    paper_config_path.write_text("t2u: {max_units: 11}")
    initial_config = recipe.resolve_config(f"--preset mini --config {shlex.quote(str(paper_config_path))}")
    assert (initial_config.t2u.max_units, Path(initial_config.data.train).name) == (11, "mini_train")
    if is_legacy:
        recipe.downgrade_experiment("mini")
    else:
        (recipe.directory / "exp/mini/round0").mkdir()
    paper_config_path.write_text("t2u: {max_units: 22}")
    (recipe.directory / "conf/mini.yaml").write_text("seed: 9")
    for _ in range(2):
        assert recipe.resolve_config("--preset mini", COMMONVOICE_ZH="cv", VOICEBANK="voicebank") == initial_config
        assert "created without COMMONVOICE_ZH" in recipe.stderr
        assert "stored settings of paper.yaml" in recipe.stderr


def test_mini_adds_the_optional_corpora_and_names_its_training_set_by_the_limits(recipe):
    corpora = {"COMMONVOICE_ZH": "cv", "VOICEBANK": "voicebank"}
    recipe.resolve_config("--preset mini")
    data = recipe.resolve_config("--preset mini", **corpora).data
    assert Path(data.train).name == "mini_train_cv"
    optional_suffixes = ["_commonvoice", "_voicebank", "_voicebank_noise"]
    for role, suffixes in [
        ("valid", ["", "_arctic", *optional_suffixes]),
        ("test", ["", "_arctic", "_vctk", *optional_suffixes]),
    ]:
        assert [Path(path).name for path in getattr(data, role)] == [f"mini_{role}{suffix}" for suffix in suffixes]
    result = recipe.run_script(
        "--preset mini --commonvoice_hours 1.5 --commonvoice_speaker_clips 9 --dry_run", **corpora
    )
    assert (
        "--train-name train_cv_max1p5h_max9clips --commonvoice-hours 1.5 --commonvoice-speaker-clips 9" in result.stdout
    )
    assert "data/mini_train_cv_max1p5h_max9clips" in result.stdout.splitlines()[0]


def test_init_model_is_stored_and_supplies_model_config(recipe):
    (recipe.directory / "conf/adapt.yaml").write_text("s2u: {train: {epochs: 2}}")
    model_config = load_config([], ["s2u.width=48", "s2u.train.epochs=9"])
    ModelMetadata(kind="s2u-ctc", config=model_config, units_from="a").save(recipe.cwd / "my model/s2u")
    initial_config = recipe.resolve_config("--preset mini --tag x --init_model 'my model'")
    assert (initial_config.init_model, initial_config.rounds) == (str(recipe.cwd / "my model"), 1)
    assert (initial_config.s2u.width, initial_config.s2u.train.epochs) == (48, 2)
    assert recipe.resolve_config("--tag x") == initial_config
    assert recipe.resolve_config("--tag x --init_model ''").s2u == Config().s2u

    commands = recipe.run_script("--preset mini --init_model mini-en-zh --dry_run").stdout
    assert "init_model=mini-en-zh" in commands.splitlines()[0].split()
    assert commands.count("istp train-s2u-ctc") == 1
    assert "check_hours" not in commands


def test_run_without_eligible_round_fails_and_suggests_no_model(recipe):
    result = recipe.run_script("--preset demo --stage 6", status=1, FAIL="best-round")
    assert result.stderr.endswith("error: stub failure\n")
    assert "extract" not in result.stdout


def test_stage_1_rejects_leaked_audio_and_warns_of_insufficient_speech(recipe):
    train_dir = recipe.add_corpus("a")
    test_dir = recipe.add_corpus("b", 1)
    arguments = "--train_set a --valid_set b --test_sets b --stop_stage 1"
    assert "0 minutes of language en" in recipe.run_script(arguments).stderr
    (recipe.cwd / "19.wav").write_bytes((recipe.cwd / "0.wav").read_bytes())
    message = recipe.run_script(arguments, status=1).stderr
    assert f"b0-1 ({test_dir}/wav.scp:2) has the audio of training utterance a0-0 ({train_dir}/wav.scp:1)" in message


@pytest.mark.parametrize("awk", ["gawk", "mawk"])
def test_last_override_of_each_key_applies_under_gawk_and_mawk(recipe, awk):
    if not (path := shutil.which(awk)):
        pytest.skip(f"{awk} is not installed")
    (recipe.bin_dir / "awk").symlink_to(path)
    result = recipe.run_script("--set 'a=1 b=[2, 3] c=5 a=4' --dry_run", PATH=f"{recipe.bin_dir}:{os.environ['PATH']}")
    assert shlex.split(result.stdout.splitlines()[0])[-4:] == [
        str(recipe.directory / "conf/demo.yaml"),
        *("b=[2, 3]", "c=5", "a=4"),
    ]


def test_rejected_override_is_not_stored(recipe):
    recipe.run_script("--tag x --preset mini --stage 6")
    recipe.run_script("--tag x --stage 6 --set typo=1", status=1, FAIL="configure")
    recipe.run_script("--tag x --stage 6")
    assert "typo=1" not in recipe.get_calls()[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--stop_stgae 3", "Did you mean --stop_stage?"),
        ("--test_set a", "Did you mean --test_sets?"),
        ("--preset mnii", "Did you mean mini?"),
        ("--stage featurs", "Did you mean features?"),
        ("--skip_stages evl", "Did you mean eval?"),
        ("--stage 11", "the last stage is 10"),
        ("--stage 3 --stop_stage 2", "nothing would run"),
        ("--stage", "needs a value"),
        ("--dry_run yes", "true or false"),
        ("--nj 0", "1 or more"),
        ("--ngpu two", "a number of GPUs"),
        ("--num_nodes 2", "requires Slurm"),
        ("--train_hours 0", "above 0"),
        ("--preset mini --commonvoice_hours x", "above 0"),
        ("--preset mini --commonvoice_speaker_clips 0", "1 or more"),
        ("--preset mini --commonvoice_hours 2", "Set COMMONVOICE_ZH"),
        ("--preset full --commonvoice_hours 2", "only to --preset mini"),
        ("--train_set nowhere", "nowhere/wav.scp"),
        ("--config none.yaml", "none.yaml does not exist"),
        ("--tag ../x", "not a valid directory name"),
        ("--tag unknown --stage 5", "no experiment"),
        ("mini", "unexpected argument"),
    ],
)
def test_invalid_option_prints_one_error_and_runs_nothing(recipe, arguments, message):
    (line,) = recipe.run_script(arguments, status=2).stderr.splitlines()
    assert line.startswith("error: ")
    assert message in line
    assert not recipe.get_calls()


@pytest.mark.parametrize("call", ["dedupe", "dedup --rounds 1", "eval generation --bad", "study unit"])
def test_call_parser_rejects_invalid_call(recipe, call):
    with pytest.raises(Exception, match=r"No such (command|option)"):
        recipe.parse_call(call.split())


def test_help_lists_every_option(recipe):
    script = (recipe.directory / "run.sh").read_text() + (recipe.directory / "utils/recipe.sh").read_text()
    names = [word for line in script.splitlines() if 'options="' in line for word in line.split('"')[1].split()]
    usage = recipe.run_script("--help").stdout
    assert {"stop_stage", "ngpu"} < set(names)
    assert not [name for name in names if name[0] != "$" and f"  --{name} " not in usage]


def test_mini_reports_missing_corpus_variable(recipe):
    assert "Set LIBRISPEECH" in recipe.run_script("--preset mini", status=1).stderr


def test_failed_job_prints_log_and_aborts_run(recipe):
    result = recipe.run_script("--preset demo --stage 4", status=1, FAIL="dedup")
    assert result.stderr.endswith("round0/log/dedup.log:\nerror: stub failure\n")
    assert recipe.get_steps()[-1] == "dedup --round 0"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_terminates_running_job(recipe, signal_number):
    command = [recipe.directory / "run.sh", "--preset", "demo", "--stage", "2"]
    with subprocess.Popen(
        command,
        env=recipe.env | {"HANG": "g2p"},
        stderr=subprocess.PIPE,
        text=True,
        # Under a test run in the background, the shell would inherit an ignored SIGINT, which it cannot trap.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        job_pid = next(int(line.split()[1]) for line in process.stderr if line.startswith("pid "))
        process.send_signal(signal_number)
        assert process.wait() == 128 + signal_number
    assert not psutil.pid_exists(job_pid)


def test_scripts_pass_shellcheck():
    root = Path(__file__).parents[2]
    scripts = [path for pattern in ("egs/*/*.sh", "egs/*/stages/*.sh", "utils/*.sh") for path in root.glob(pattern)]
    command = [Path(sys.executable).with_name("shellcheck"), *scripts, root / "tests/run.sh"]
    assert subprocess.run(command, cwd=root, capture_output=True, text=True).stdout == ""


def test_gslm_recipe_runs_all_stages_on_user_sets(create_recipe):
    recipe = create_recipe("ljspeech_gslm")
    recipe.add_corpus("a")
    recipe.add_corpus("b", num_speakers=1)
    (recipe.cwd / "my round").mkdir()
    assert "needs --voice_set" in recipe.run_script("--train_set a", status=2).stderr
    recipe.run_script("--train_set a --voice_set b --widths '20, 80' --clusters 64 --istp 'my round' --nj 1")
    assert recipe.count_utterances("--voice-set") == [1, 1, 1]
    assert recipe.get_calls()[0][-3:] == [
        "study.widths_ms=[20,80]",
        "study.clusters=[64]",
        f"study.tokenizers=istp={recipe.cwd}/my round",
    ]
    assert [step.removesuffix(" --job 1/1").removeprefix("study ") for step in recipe.get_steps()[2:]] == [
        *("dump-features --estimate", "g2p", "dump-features", "tokenizers", "units", "voices", "resynthesize"),
        *("train-ulm", "continue", "judge", "listening", "report"),
    ]
    recipe.run_script("--stage report")
    assert "study.widths_ms=[20,80]" in recipe.get_calls()[0] and len(recipe.get_option_values("--voice-set")) == 3
