"""A tokenizer in DataLoader workers and in threads, its device, and its pickled form."""

import os
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from datasets.fingerprint import Hasher
from torch.utils.data import DataLoader

from istp_cli import load_tokenizer
from istp_cli.errors import ConfigError, ModelError

WORKER_TIMEOUT_SECONDS = 120
TEXT = "see do 你好"


@pytest.fixture(autouse=True)
def two_torch_threads():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture
def model_dir(trained_experiment):
    return trained_experiment.exp_dir / "round1"


@pytest.fixture(scope="module")
def recordings(data_factory):
    """Recordings that are long enough for torch to parallelize its operations."""
    rng = np.random.default_rng(0)
    return [(data_factory.synthesize_tones(rng.choice(["see", "do", "may"], 14), rng), 16000) for _ in range(4)]


def raise_worker_thread_count(_worker_id):
    torch.set_num_threads(2)


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:This process .* is multi-threaded")
@pytest.mark.parametrize(
    ("start_method", "worker_count", "worker_init_fn"),
    [("fork", min(os.cpu_count(), 8) + 1, None), ("fork", 2, raise_worker_thread_count), ("spawn", 1, None)],
)
def test_workers_match_a_parent_that_used_several_threads(
    model_dir, recordings, start_method, worker_count, worker_init_fn
):
    tokenizer = load_tokenizer(model_dir, device="cpu")
    expected = [tokenizer.encode(recording) for recording in recordings]
    loader = DataLoader(
        recordings,
        # One recording runs in the calling thread, and several run in a thread pool.
        batch_sampler=[[0], [1], [2, 3]],
        collate_fn=tokenizer.encode,
        num_workers=worker_count,
        worker_init_fn=worker_init_fn,
        multiprocessing_context=start_method,
        timeout=WORKER_TIMEOUT_SECONDS,
    )
    assert [units for batch in loader for units in batch] == expected


def test_threads_race_to_load_one_tokenizer_and_keep_the_default_thread_count(model_dir, recordings):
    reference = load_tokenizer(model_dir)
    expected = (reference.encode(recordings), reference.encode(recordings[0]), reference.encode_text(TEXT), 2)
    tokenizer = load_tokenizer(model_dir)
    thread_count = 4
    barrier = threading.Barrier(thread_count)

    def encode_inputs(_index):
        barrier.wait()
        batch_units = tokenizer.encode(recordings)
        barrier.wait()
        text_units = tokenizer.encode_text(TEXT)
        return batch_units, tokenizer.encode(recordings[0]), text_units, torch.get_num_threads()

    with ThreadPoolExecutor(thread_count) as executor:
        assert list(executor.map(encode_inputs, range(thread_count))) == [expected] * thread_count
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(torch.get_num_threads).result() == 2


def test_callers_autocast_does_not_change_the_units(trained_experiment, recordings):
    tokenizer = load_tokenizer(trained_experiment.exp_dir / "round0")
    expected = [tokenizer.encode(recording) for recording in recordings]
    with torch.autocast(tokenizer.device.type, torch.bfloat16):
        assert [tokenizer.encode(recording) for recording in recordings] == expected


@pytest.mark.parametrize("device", [f"cuda:{torch.cuda.device_count()}", "gpu", "meta"])
def test_rejects_an_unavailable_device(model_dir, device):
    with pytest.raises(ConfigError, match=f"'{device}' is not available"):
        load_tokenizer(model_dir, device=device)


def test_cpu_device_overrides_the_default_and_survives_pickling(u2s_experiment, recordings, monkeypatch):
    original = load_tokenizer(u2s_experiment.exp_dir / "round1", device=torch.device("cpu"))
    expected_units = original.encode(recordings[0])
    # Any component that falls back to the default device now fails.
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 99)
    restored = pickle.loads(pickle.dumps(original))
    units, lengths = restored.encode_batch(recordings[0][0][None])
    assert restored.device == units.device == lengths.device == torch.device("cpu")
    assert units[0].tolist() == expected_units
    assert restored.encode_text(TEXT) == original.encode_text(TEXT)
    assert len(restored.synthesize(TEXT, u2s_experiment.reference).samples) > 0


def test_datasets_fingerprint_follows_the_weights_and_not_the_use(trained_experiment, model_dir, recordings, tmp_path):
    copy_dir = shutil.copytree(model_dir, tmp_path / "model")
    tokenizer = load_tokenizer(copy_dir)
    fingerprint = Hasher.hash(tokenizer.encode)
    pickled = pickle.dumps(tokenizer)
    tokenizer.encode(recordings)
    tokenizer.encode_text(TEXT)
    assert Hasher.hash(tokenizer.encode) == Hasher.hash(load_tokenizer(copy_dir).encode) == fingerprint

    fingerprints = {fingerprint, Hasher.hash(load_tokenizer(copy_dir, ["decode.beam=3"]).encode)}
    for component in ("t2u", "s2u"):
        shutil.copytree(trained_experiment.exp_dir / "round0" / component, copy_dir / component, dirs_exist_ok=True)
        fingerprints.add(Hasher.hash(load_tokenizer(copy_dir).encode))
    assert len(fingerprints) == 4
    with pytest.raises(ModelError, match="units would differ"):
        pickle.loads(pickled)
