"""The choice between CPU workers and the GPU."""

import os
from functools import partial

import pytest
import torch

from istp_cli.evaluation.parallel import run_jobs


@pytest.mark.parametrize(("core_count", "expected_devices"), [(1, "7"), (2, "")])
@pytest.mark.parametrize("thread_count", [1, 2])
def test_jobs_bypass_the_gpu_given_enough_cores(thread_count, core_count, expected_devices, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    monkeypatch.setattr("istp_cli.evaluation.parallel.get_default_device", lambda: torch.device("cuda"))
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
    monkeypatch.setattr("istp_cli.evaluation.parallel.cpu_count", lambda: core_count)
    monkeypatch.setattr("istp_cli.evaluation.parallel.MIN_CORES_TO_BYPASS_GPU", 2)
    assert run_jobs("test", {"job": partial(os.getenv, "CUDA_VISIBLE_DEVICES")}) == {"job": expected_devices}
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "7"
