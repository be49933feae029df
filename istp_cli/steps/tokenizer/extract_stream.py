"""Tokenizing raw PCM as it arrives on a pipe."""

from io import BufferedIOBase
from typing import TextIO

import numpy as np

from istp_cli.errors import AudioError
from istp_cli.inference.streaming import UnitStream

PCM_DTYPE = np.dtype("<i2")
MAX_READ_BYTES = 1 << 16
CONTAINER_SIGNATURES = (b"RIFF", b"RF64", b"fLaC", b"OggS", b"ID3", b"NIST", b"FORM", b"\x1aE\xdf\xa3")


def extract_stream(
    stream: UnitStream, source: BufferedIOBase, output: TextIO, dedup: bool = False, key: str = ""
) -> None:
    """Tokenize `source` until it ends. Each group of new units is written as one line, and flushed.

    Args:
        stream: The tokenizer's stream.
        source: Mono, signed 16-bit little-endian samples, with no header.
        output: Receives the units, separated by spaces.
        dedup: Whether to collapse repeated units, also across lines.
        key: If given, the output is instead one row of a Kaldi text table, with this utterance id.
    """
    last_unit = None

    def write_units(units: list[int]) -> None:
        nonlocal last_unit
        new_units = [
            unit for unit, previous in zip(units, [last_unit, *units], strict=False) if not dedup or unit != previous
        ]
        if new_units:
            print(*new_units, end=" " if key else "\n", file=output, flush=True)
            last_unit = new_units[-1]

    pending_bytes = source.read(4)
    if pending_bytes.startswith(CONTAINER_SIGNATURES):
        raise AudioError(
            f"stdin begins with the file header {pending_bytes!r}, but --stream reads raw PCM.\n"
            "Decode it first: ffmpeg -i FILE -f s16le -ac 1 -ar 16000 - | istp extract --stream"
        )
    if key:
        print(key, end=" ", file=output)
    while True:
        # `read1` returns what has arrived, so a read may end inside a sample.
        new_bytes = source.read1(MAX_READ_BYTES)
        pending_bytes += new_bytes
        samples = np.frombuffer(pending_bytes, PCM_DTYPE, len(pending_bytes) // PCM_DTYPE.itemsize)
        pending_bytes = pending_bytes[samples.nbytes :]
        write_units(stream.push(samples))
        if not new_bytes:
            break
    write_units(stream.flush())
    if key:
        print(file=output, flush=True)
    if pending_bytes:
        raise AudioError("stdin ended inside a sample. --stream reads mono, signed 16-bit little-endian PCM.")
