"""Scoped CUDA backend settings. They are global to the process, so they are restored when the last thread exits."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock

import torch

SettingFn = Callable[[ExitStack], None]
"""Changes global settings, and pushes the callbacks that restore them."""
_lock = Lock()
_reference_counts = Counter[SettingFn]()
_restore_stacks = dict[SettingFn, ExitStack]()


@contextmanager
def configure_backends(device: torch.device) -> Iterator[None]:
    """Select `device` and istp's kernels. Every thread must enter this, since a new thread starts on GPU 0."""
    if device.type != "cuda":
        yield
        return
    with torch.cuda.device(device), _hold_setting(_select_kernels):
        yield


@contextmanager
def enable_determinism(device: torch.device) -> Iterator[None]:
    """Configure the backends of `device` with deterministic kernels, so that training repeats and resumes exactly."""
    with configure_backends(device), _hold_setting(_require_determinism) if device.type == "cuda" else ExitStack():
        yield


def _select_kernels(restore_stack: ExitStack) -> None:
    # cuDNN compiles its attention for each new shape, which takes much longer than a step.
    restore_stack.callback(torch.backends.cuda.enable_cudnn_sdp, torch.backends.cuda.cudnn_sdp_enabled())
    torch.backends.cuda.enable_cudnn_sdp(False)
    # By default, fp32 convolutions use TF32, which has a 10-bit mantissa.
    _override_attribute(restore_stack, torch.backends.cudnn.conv, "fp32_precision", "ieee")  # type: ignore[attr-defined]


def _require_determinism(restore_stack: ExitStack) -> None:
    restore_stack.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
    torch.set_deterministic_debug_mode("error")
    _override_attribute(restore_stack, torch.utils.deterministic, "fill_uninitialized_memory", False)


def _override_attribute(restore_stack: ExitStack, target: object, name: str, value: object) -> None:
    restore_stack.callback(setattr, target, name, getattr(target, name))
    setattr(target, name, value)


@contextmanager
def _hold_setting(setting_fn: SettingFn) -> Iterator[None]:
    """Apply `setting_fn` with a reference count, since threads exit in any order."""
    with _lock:
        if not _reference_counts[setting_fn]:
            setting_fn(_restore_stacks.setdefault(setting_fn, ExitStack()))
        _reference_counts[setting_fn] += 1
    try:
        yield
    finally:
        with _lock:
            _reference_counts[setting_fn] -= 1
            if not _reference_counts[setting_fn]:
                _restore_stacks[setting_fn].close()
