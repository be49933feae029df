"""Staleness checks, backups and locking of steps."""

import json
import shutil
import threading

import pytest

from istp_cli.models.metadata import ModelMetadata, find_model
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.step import run_step


def is_output(path):
    return path.suffix in (".ark", ".safetensors") and ".backup" not in path.parts


def get_output_mtimes(runner):
    return {path: path.stat().st_mtime_ns for path in runner.root.rglob("*") if is_output(path)}


def test_skips_finished_steps(experiment_runner):
    mtimes_before = get_output_mtimes(experiment_runner)
    experiment_runner.prepare_data()
    experiment_runner.run_round(0)
    experiment_runner.run_round(1)
    assert get_output_mtimes(experiment_runner) == mtimes_before


@pytest.mark.parametrize(
    ("arguments", "expected_command"),
    [
        (("train-s2u-ctc", "--round", 3), "istp train-s2u-ctc --round 2"),
        (("extract", "--round", 2), "istp train-s2u-ctc --round 2"),
        (("decode-t2u", "--round", 2), "istp train-s2u-ctc --round 2"),
        (("eval", "--round", 2), "istp train-s2u-ctc --round 2"),
        (("train-s2u-fsq", "encoder.layer=1"), "istp dump-features"),
    ],
)
def test_missing_input_error_names_the_command_to_run(experiment_runner, arguments, expected_command):
    assert f"Make it with: {expected_command} --exp-dir" in experiment_runner(*arguments, expect_failure=True).stderr
    assert not (experiment_runner.exp_dir / "round2").exists()


def test_config_change_rebuilds_its_steps_and_invalidates_later_ones(experiment_runner):
    mtimes_before = get_output_mtimes(experiment_runner)
    previous_weights = (experiment_runner.exp_dir / "round0/t2u/model.safetensors").read_bytes()
    experiment_runner("configure", "t2u.train.epochs=1")
    message = experiment_runner("eval", expect_failure=True).stderr
    assert "t2u.train.epochs was 30 and is now 1" in message
    assert "istp train-t2u --round 0" in message
    log = experiment_runner("train-t2u", "--round", 0).stderr
    (backup,) = (experiment_runner.exp_dir / "round0/.backup").iterdir()
    assert str(backup) in log
    assert (backup / "model.safetensors").read_bytes() == previous_weights
    assert ModelMetadata.load(find_model(backup, "t2u")).config.t2u.train.epochs > 1
    experiment_runner.run_round(0)
    rebuilt = {
        path.relative_to(experiment_runner.exp_dir).as_posix()
        for path, mtime in get_output_mtimes(experiment_runner).items()
        if mtime != mtimes_before[path]
    }
    assert rebuilt == {
        "round0/t2u/model.safetensors",
        *(f"round0/{name}/pseudo.ark" for name in ("train", "valid", "test")),
    }
    assert (
        "round1/s2u/model.safetensors is out of date"
        in experiment_runner("extract", "--round", 1, expect_failure=True).stderr
    )


def test_later_steps_accept_outputs_built_with_an_override(experiment_runner):
    experiment_runner("train-t2u", "--round", 1, "t2u.train.max_steps=2")
    assert "pseudo.scp is out of date" in experiment_runner("eval", expect_failure=True).stderr
    experiment_runner("decode-t2u", "--round", 1)
    assert json.loads(experiment_runner("eval", "--json").stdout)["rounds"][1]["t2u"]["steps"] == 2


def test_modified_output_error_names_both_fingerprints(experiment_runner):
    tables = [experiment_runner.exp_dir / f"round{round_index}" / "train" for round_index in (0, 1)]
    digests = [json.loads((table / "dedup.fingerprint").read_text())["outputs"][1] for table in tables]
    shutil.copy(tables[0] / "dedup.ark", tables[1] / "dedup.ark")
    message = experiment_runner("train-t2u", "--round", 1, expect_failure=True).stderr
    assert all(digest in message for digest in digests)


def test_step_lock_blocks_only_runs_of_the_same_step(experiment_runner):
    (experiment_runner.exp_dir / "round1/test/dedup.fingerprint").unlink()
    (experiment_runner.exp_dir / "round1/valid/dedup.fingerprint").unlink()
    started = threading.Event()
    release = threading.Event()
    build_order = []

    def start_step_thread(name, build_fn):
        thread = threading.Thread(
            target=run_step, args=(Experiment(experiment_runner.exp_dir).graph.get_dedup_step(1, name), build_fn)
        )
        thread.start()
        return thread

    first = start_step_thread("test", lambda: (started.set(), release.wait(30), build_order.append("first"))[-1])
    assert started.wait(30)
    second = start_step_thread("test", lambda: build_order.append("second"))
    start_step_thread("valid", lambda: build_order.append("other")).join()
    release.set()
    first.join()
    second.join()
    assert build_order == ["other", "first"]
