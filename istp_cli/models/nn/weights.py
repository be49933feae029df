"""Writing tensors to a safetensors file atomically."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from istp_cli.files import write_atomically


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Write `tensors` to `path`. CPU tensors are copied only if tied, so that a large checkpoint fits in memory."""
    untied_tensors = {}
    storage_addresses = set()
    for name, tensor in tensors.items():
        # safetensors rejects tensors that share storage.
        address = tensor.untyped_storage().data_ptr()
        untied_tensors[name] = tensor.to("cpu", copy=address in storage_addresses).contiguous()
        storage_addresses.add(address)
    with write_atomically(path) as temporary_path:
        # safetensors creates its file with mode 0600, regardless of the umask.
        temporary_path.touch()
        mode = temporary_path.stat().st_mode
        try:
            save_file(untied_tensors, temporary_path)
            temporary_path.chmod(mode)
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None
