"""Device selection and mixed precision."""

import torch

from istp_cli.errors import ConfigError
from istp_cli.models.nn.torch_internals import has_cpu_amx_instructions, has_cpu_bf16_instructions, has_onednn_int8


def get_default_device() -> torch.device:
    """Return torch's current GPU if there is one, and otherwise the CPU."""
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def resolve_device(device: str | torch.device | None) -> torch.device:
    """Return `device`, with the index of a GPU filled in, or the default device for None.

    Raises:
        ConfigError: `device` is neither the CPU nor an available CUDA device.
    """
    if device is None:
        return get_default_device()
    device_type, _, index = str(device).partition(":")
    if device_type == "cpu":
        return torch.device("cpu")
    gpu_names = [f"cuda:{gpu_index}" for gpu_index in range(torch.cuda.device_count())]
    if device_type == "cuda" and gpu_names and not index:
        return get_default_device()
    if str(device) not in gpu_names:
        raise ConfigError(
            f"the device {str(device)!r} is not available. Choose from: {', '.join(['cpu', *gpu_names])}."
        )
    return torch.device(device)


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Move `tensor` to `device`. A copy to a GPU goes through pinned memory, so that it is asynchronous."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def has_fast_bf16(device: torch.device) -> bool:
    """Return whether `device` supports bf16 natively. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return has_cpu_bf16_instructions()


def is_int8_fastest(device: torch.device) -> bool:
    """Return whether int8 is the fastest precision on `device`. With AMX, the products no longer dominate in bf16."""
    return device.type == "cpu" and has_onednn_int8() and not has_cpu_amx_instructions()


def resolve_precision(device: torch.device, precision: str) -> str:
    """Return `fp32`, `bf16` or `int8` for the setting `encoder.precision` on `device`. `auto` never gives int8."""
    if precision != "int8":
        return "bf16" if uses_bf16(device, precision) else "fp32"
    if device.type != "cpu":
        raise ConfigError(
            f"encoder.precision=int8 requires the CPU, but the device is {device}. Use auto, bf16 or fp32."
        )
    return precision


def uses_bf16(device: torch.device, precision: str) -> bool:
    """Return whether `precision` (`auto`, `bf16` or `fp32`) selects bf16 on `device`."""
    return precision == "bf16" or (precision == "auto" and has_fast_bf16(device))


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Return a bf16 autocast context, which is disabled unless `precision` selects bf16 on `device`."""
    return torch.autocast(device.type, torch.bfloat16, enabled=uses_bf16(device, precision))
