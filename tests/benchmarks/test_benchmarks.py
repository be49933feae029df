"""Smoke tests of every benchmark on tiny inputs. They check that implementations agree, and never check a timing.

Workers and commands run in this process, since importing torch in each would take minutes. The tests of the harness
and of `measure_command` start real processes. A peer that is not installed is reported as a skipped test.
"""

import contextlib
import dataclasses
import importlib
import importlib.util
import io
import logging
import os
import sys
from functools import cache, partial
from pathlib import Path

import pytest
import torch

from istp_cli.config import BartConfig, UlmConfig
from istp_cli.kaldi.data_dir import DataDir
from istp_cli.kaldi.table_reader import read_units
from istp_cli.pipeline.experiment import Experiment
from tests.conftest import run_istp

BENCHMARKS_DIR = Path(__file__).parents[2] / "benchmarks"
# For each benchmark of run.py, the constants that shrink its inputs.
TINY_SIZES = {
    "extract": {"NUM_UTTERANCES": 2, "MATMUL_SHAPE": (8, 8, 8), "INCLUDE_BF16": True},
    "encode": {"INPUT_SECONDS": 1},
    "kmeans": {"NUM_TRAIN_FRAMES": 600, "FAISS_ITERATIONS_BY_CLUSTER_COUNT": {10: (25,)}},
    "t2u": {
        "PRESETS": {"tiny": (BartConfig(width=16, layers=1, heads=2, monotonic=False), 16)},
        "NUM_GPU_SENTENCES": 16,
    },
    "training": {"NUM_UTTERANCES": {"train": 4, "valid": 2}},
    "contention": {"NUM_UTTERANCES": {"train": 4, "valid": 2}, "NUM_STEPS": 2},
    "dropout": {"BATCH_SIZE": 2},
    "consistency": {"NUM_GROUPS": 3, "NUM_PEER_GROUPS": 2, "GROUP_SIZE": 4},
    "tables": {"NUM_UNIT_SEQUENCES": 5, "NUM_MATRICES": 2, "MATRIX_SHAPE": (20, 8)},
    "audio_headers": {"NUM_FILES": 5},
    "g2p": {"NUM_SENTENCES": 100, "NUM_PEER_SENTENCES": 80},
    "ulm": {"PRESETS": {"tiny": (UlmConfig(width=16, layers=1, inner=32), 3)}, "NUM_STEPS": 8, "NUM_GPU_PROMPTS": 3},
}
SCRIPTS = ("run", "models", "sizes", "scale", "steps", "synthesis", "streaming", "whole_command", "corpus_formats")
SUPPORT_MODULES = ("harness", "espnet_peer", "peer_command", "peer_models")
cpu_only = pytest.mark.skipif(torch.cuda.is_available(), reason="this peer runs only without a GPU")


@pytest.fixture(scope="module", autouse=True)
def benchmark_import_path():
    """Make the benchmark modules importable while this file's tests run. Their names are too generic to leave."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(BENCHMARKS_DIR)
        yield
    for path in BENCHMARKS_DIR.glob("*.py"):
        sys.modules.pop(path.stem, None)


@contextlib.contextmanager
def use_in_process_workers():
    harness = importlib.import_module("harness")
    start_process = harness.start_worker

    def start_worker(implementation):
        if implementation.python != sys.executable:
            return start_process(implementation)
        workload = implementation.setup_fn(**implementation.options)
        return contextlib.nullcontext(partial(harness.measure_workload, workload))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(harness, "start_worker", start_worker)
        yield


@pytest.fixture(scope="module")
def run_tiny_benchmarks(trained_experiment, tmp_path_factory):
    """A cached function that returns the quality metrics by implementation name, for each benchmark of a module."""

    @cache
    def run_module(module_name, exp_dir=trained_experiment.exp_dir, overrides=()):
        harness = importlib.import_module("harness")
        module = importlib.import_module(module_name)
        experiment = Experiment(exp_dir, [], overrides)
        qualities = []
        with use_in_process_workers(), pytest.MonkeyPatch.context() as patch:
            for constant, value in TINY_SIZES[module_name].items():
                patch.setattr(module, constant, value)
            for benchmark in module.build_benchmarks(experiment, tmp_path_factory.mktemp(module_name)):
                results = harness.run_benchmark(dataclasses.replace(benchmark, repeats=1))
                assert len(parse_rows(harness.format_results(benchmark, results))) == len(benchmark.implementations)
                qualities.append({name: result.quality for name, result in results.items()})
        return qualities

    return run_module


def run_script(module_name, *arguments):
    """Run a benchmark script's `main`, and return the rows of the table that it prints."""
    stdout = io.StringIO()
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(stdout):
        patch.setattr(sys, "argv", [module_name, *map(str, arguments)])
        importlib.import_module(module_name).main()
    return parse_rows(stdout.getvalue())


def parse_rows(output):
    """Return the cells of each row of the one Markdown table in `output`, without its header."""
    lines = [line for line in output.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines[2:]]


def run_command_in_process(program, *arguments):
    """A replacement for `sizes.measure_command`, for istp commands and `python -c`."""
    sizes = importlib.import_module("sizes")
    if Path(program) == sizes.ISTP:
        run_istp(*arguments)
    else:
        option, code, *script_arguments = map(str, arguments)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", [option, *script_arguments])
            patch.setattr(logging.getLogger("istp_cli"), "handlers", [])
            try:
                exec(code, {})
            except SystemExit as system_exit:
                assert not system_exit.code
    return sizes.CommandCost(0, 0, 0)


def test_every_file_is_a_tested_benchmark():
    assert set(TINY_SIZES) == set(importlib.import_module("run").BENCHMARK_MODULES)
    separately_tested = {path.stem.removeprefix("test_") for path in Path(__file__).parent.glob("test_*.py")}
    covered_modules = {*TINY_SIZES, *SCRIPTS, *SUPPORT_MODULES, *separately_tested}
    assert {path.stem for path in BENCHMARKS_DIR.glob("*.py")} - covered_modules == set()


def test_run_compares_audio_headers_in_worker_processes(trained_experiment, monkeypatch):
    monkeypatch.setattr("audio_headers.NUM_FILES", TINY_SIZES["audio_headers"]["NUM_FILES"])
    rows = run_script("run", trained_experiment.exp_dir, "audio_headers")
    assert [(row[0], row[-1]) for row in rows] == [
        (name, "100% of headers match libsndfile's") for name in ("istp", "libsndfile")
    ]


def test_harness_reports_a_missing_peer_and_a_failed_worker(tmp_path):
    harness = importlib.import_module("harness")
    setup_fn = importlib.import_module("audio_headers").setup_libsndfile
    implementations = [
        harness.Implementation("installed", setup_fn, {"paths": []}),
        harness.Implementation("missing", setup_fn, {"paths": []}, required_module="module_that_is_not_installed"),
    ]
    benchmark = harness.Benchmark("title", implementations, lambda *_: {}, "")
    rows = parse_rows(harness.format_results(benchmark, harness.run_benchmark(benchmark)))
    assert rows[1][-1] == "skipped: module_that_is_not_installed is not installed"
    implementations[0].options = {"paths": [str(tmp_path / "missing.wav")]}
    with pytest.raises(RuntimeError, match="'installed' exited with status 1"):
        harness.run_benchmark(benchmark)


def test_extract_peers_match_on_wav2vec2(run_tiny_benchmarks):
    for qualities in run_tiny_benchmarks("extract"):
        assert "istp extract --precision fp32" in qualities
        for name, quality in qualities.items():
            # Reduced precision moves frames near a decision boundary.
            assert quality["agreement"] > (0.98 if "fp32" in name else 0.8), name


@pytest.mark.skipif("ISTP_ESPNET_PYTHON" not in os.environ, reason="ISTP_ESPNET_PYTHON is not set")
def test_extract_espnet_peer_matches(run_tiny_benchmarks):
    assert run_tiny_benchmarks("extract")[0]["ESPnet's feature dump and labeling"]["agreement"] > 0.98


def test_extract_padded_peer_matches_on_one_utterance(trained_experiment, corpora, tmp_path):
    extract = importlib.import_module("extract")
    extract.save_random_subset(DataDir.load(corpora["test"]), 1, tmp_path)
    model_dir = trained_experiment.exp_dir / "round1"
    ((_, actual),) = read_units(extract.setup_padded_peer(model_dir, tmp_path, "torchaudio")())
    ((_, expected),) = read_units(extract.setup_istp(model_dir, tmp_path, "fp32")())
    assert (actual == expected).mean() > 0.8


def test_extract_runs_on_whisper(run_tiny_benchmarks, create_experiment, tmp_path):
    import transformers

    torch.manual_seed(0)
    stack_sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 32}
    config = transformers.WhisperConfig(
        d_model=16,
        **{f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in stack_sizes.items()},
    )
    transformers.WhisperModel(config).save_pretrained(tmp_path)
    experiment = create_experiment(f"encoder.name={tmp_path}", "encoder.layer=1", "rounds=0", "s2u.train.max_steps=2")
    experiment.prepare_data()
    experiment("train-s2u-fsq")
    qualities = run_tiny_benchmarks("extract", experiment.exp_dir)[0]
    # transformers pads Whisper's input to 30 s, which changes the features. So its precisions match only each other.
    agreements = [quality["agreement"] for name, quality in qualities.items() if name.startswith("transformers")]
    assert len(agreements) == 3
    assert max(agreements) - min(agreements) < 0.2
    if not torch.cuda.is_available():
        assert qualities["ONNX Runtime, fp32, parallel"]["agreement"] > 0.98


def test_encode_matches_transformers(run_tiny_benchmarks):
    (qualities,) = run_tiny_benchmarks("encode")
    assert qualities["tokenizer.encode"]["agreement"] > 0.95
    assert qualities["transformers, bf16"]["agreement"] > 0.8


@pytest.mark.parametrize(("peer", "module_name"), [("scikit-learn", "sklearn"), ("faiss, 25 iterations", "faiss")])
def test_kmeans_inertia_is_close_to_the_peers(run_tiny_benchmarks, peer, module_name):
    pytest.importorskip(module_name)
    (qualities,) = run_tiny_benchmarks("kmeans")
    assert 0.5 < qualities["istp"]["inertia"] / qualities[peer]["inertia"] < 2


@pytest.mark.parametrize(
    ("peer", "module_name"),
    [
        ("generate", "transformers"),
        ("generate, unbatched", "transformers"),
        pytest.param("CTranslate2", "ctranslate2", marks=cpu_only),
    ],
)
def test_t2u_decoding_matches_the_peer(run_tiny_benchmarks, peer, module_name):
    pytest.importorskip(module_name)
    (qualities,) = run_tiny_benchmarks("t2u")
    assert qualities[peer]["agreement"] == 1


def test_ulm_sampling_matches_transformers(run_tiny_benchmarks):
    (qualities,) = run_tiny_benchmarks("ulm")
    assert qualities["generate"]["agreement"] == 1


def test_training_loss_is_the_same_with_stored_and_computed_features(run_tiny_benchmarks):
    (qualities,) = run_tiny_benchmarks("training", overrides=("s2u.train.epochs=2", "t2u.train.epochs=2"))
    assert qualities["encoder.on_the_fly"]["s2u_loss"] == pytest.approx(
        qualities["stored features"]["s2u_loss"], rel=0.02
    )


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's CPU affinity")
def test_contention_changes_no_loss(run_tiny_benchmarks):
    for qualities in run_tiny_benchmarks("contention"):
        assert len(qualities) == 6
        assert len({quality["loss"] for quality in qualities.values()}) == 1


def test_dropout_loss_is_close_to_torchs(run_tiny_benchmarks):
    (qualities,) = run_tiny_benchmarks("dropout")
    assert qualities["istp's dropout"] == pytest.approx(qualities["torch's dropout"], rel=0.02)


def test_consistency_scores_match_jiwer_and_nltk(run_tiny_benchmarks):
    (qualities,) = run_tiny_benchmarks("consistency")
    assert qualities["istp on the peer's sample"] == pytest.approx(qualities["jiwer and NLTK"])


def test_tables_match_kaldiio(run_tiny_benchmarks):
    differences = [qualities["kaldiio"]["max_difference"] for qualities in run_tiny_benchmarks("tables")]
    # The three unit tasks are exact. The two feature tasks use 16-bit compression.
    assert differences == [0, 0, 0, pytest.approx(0, abs=1e-3), pytest.approx(0, abs=1e-3)]


@pytest.mark.parametrize(("benchmark_index", "peer"), [(0, "g2p_en"), (1, "pypinyin")])
def test_g2p_matches_the_peer(run_tiny_benchmarks, benchmark_index, peer):
    # Not importorskip: importing g2p_en downloads NLTK data.
    if importlib.util.find_spec(peer) is None:
        pytest.skip(f"{peer} is not installed")
    error_rate = run_tiny_benchmarks("g2p")[benchmark_index][peer]["error_rate"]
    # Both Mandarin words have the third tone, so sandhi changes at most their finals: half of the phones.
    assert error_rate == 0 if peer == "g2p_en" else error_rate < 50


def test_models_reports_the_same_frame_count_for_each_round(trained_experiment, corpora):
    model_dirs = [trained_experiment.exp_dir / name for name in ("round0", "round1")]
    with use_in_process_workers():
        first_row, second_row = run_script("models", corpora["test"], *model_dirs, "--utterances", 2)
    assert first_row[-1] == second_row[-1] != "0 frames"


def test_measure_command_reports_a_failure():
    sizes = importlib.import_module("sizes")
    assert sizes.measure_command(sizes.ISTP, "--help").peak_gib > 0
    with pytest.raises(SystemExit, match="expected failure"):
        sizes.measure_command(sys.executable, "-c", "raise SystemExit('expected failure')")


def test_sizes_runs_every_case(trained_experiment, corpora, monkeypatch):
    monkeypatch.setattr("sizes.measure_command", run_command_in_process)
    speech_file = min((corpora["test"] / "wav").iterdir())
    rows = run_script("sizes", trained_experiment.exp_dir / "round1", speech_file, "--minutes", 1, "--files", 10)
    assert len(rows) == 9


def test_scale_runs_every_command(corpora, monkeypatch):
    monkeypatch.setattr("scale.measure_command", run_command_in_process)
    monkeypatch.setattr("scale.NUM_HELD_OUT_UTTERANCES", 4)
    rows = run_script("scale", corpora["valid"], "--utterances", 10, "--seconds", 1, "--raw-features")
    assert (len(rows), rows[-1][0]) == (15, "pack")


def test_steps_trains_every_model_reproducibly(monkeypatch):
    monkeypatch.setattr("steps.NUM_UTTERANCES", 6)
    monkeypatch.setattr("steps.NUM_WARMUP_STEPS", 0)
    networks = ("s2u", "fsq.decoder", "t2u.bart", "u2s.units", "u2s.flow", "ulm")
    overrides = [f"{network}.{setting}" for network in networks for setting in ("width=16", "layers=1")]
    overrides += [f"{model}.train.batch_seconds=1" for model in ("s2u", "t2u", "u2s")]
    overrides += ["u2s.flow.heads=2", "t2u.bart.heads=2", "ulm.heads=2", "ulm.inner=16", "ulm.chunk=16", "ulm.batch=2"]
    rows = run_script("steps", "--steps", 2, *overrides)
    assert [row[-1] for row in rows] == ["identical"] * 5


def test_synthesis_generates_audio_for_every_workload(generation_experiment):
    meta_list = generation_experiment.root / "seed list/meta.lst"
    rows = run_script("synthesis", generation_experiment.exp_dir / "round1", meta_list, "--pairs", 1)
    one_sentence_seconds, one_pair_seconds, long_text_seconds, conversion_seconds = (float(row[1]) for row in rows)
    assert one_sentence_seconds == one_pair_seconds > 0
    assert long_text_seconds == pytest.approx(3 * one_sentence_seconds, rel=0.2)
    assert conversion_seconds > 0
