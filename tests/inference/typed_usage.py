# mypy: warn-unused-ignores
"""A user's calls of the public API, with the types that mypy must infer. test_api_types.py checks this file."""

from pathlib import Path
from typing import Any, assert_type

import numpy as np
import torch
from numpy.typing import NDArray

from istp_cli import Speech, TimedUnits, Tokenizer, UnitStream, load_tokenizer


class Cut:
    """The members of lhotse's cut that the API uses. lhotse ships no types."""

    sampling_rate = 16000

    def load_audio(self, mixed: bool = True) -> NDArray[np.float32]:
        return np.zeros((1, 400), np.float32)


def check_types(samples: NDArray[np.float32], paths: list[Path], names: list[str], untyped_cuts: list[Any]) -> None:
    tokenizer = assert_type(load_tokenizer(Path("model"), device="cpu"), Tokenizer)
    assert_type(tokenizer.encode("a.flac"), list[int])
    assert_type(tokenizer.encode(paths[0].read_bytes()), list[int])
    assert_type(tokenizer.encode(paths[0].open("rb")), list[int])
    assert_type(tokenizer.encode({"array": samples, "sampling_rate": 16000}), list[int])
    assert_type(tokenizer.encode(Cut()), list[int])
    assert_type(tokenizer.encode((samples, 16000)), list[int])
    assert_type(tokenizer.encode(samples, 16000), list[int])
    assert_type(tokenizer.encode(torch.zeros(400), 16000), list[int])
    assert_type(tokenizer.encode([0.0, 0.5], 16000), list[int])
    assert_type(tokenizer.encode(paths[0], dedup=True, times=True), TimedUnits)

    assert_type(tokenizer.encode(paths), list[list[int]])
    assert_type(tokenizer.encode(names, times=False), list[list[int]])
    assert_type(tokenizer.encode(("a.flac", "b.flac")), list[list[int]])
    assert_type(tokenizer.encode([Cut(), Cut()]), list[list[int]])
    assert_type(tokenizer.encode(untyped_cuts), list[list[int]])
    assert_type(tokenizer.encode(["a.flac", samples], 16000), list[list[int]])
    assert_type(tokenizer.encode([[0.0, 0.5], [0.5]], 16000), list[list[int]])
    assert_type(tokenizer.encode(paths, times=True), list[TimedUnits])

    assert_type(tokenizer.encode_batch(torch.zeros(2, 400), [400, 300]), tuple[torch.Tensor, torch.Tensor])
    assert_type(tokenizer.encode_text("hello"), list[int])
    assert_type(tokenizer.active_units, list[int])
    assert_type(tokenizer.device, torch.device)
    assert_type(assert_type(tokenizer.create_stream(), UnitStream).push(samples), list[int])
    assert_type(tokenizer.synthesize("hello", paths[0]), Speech)
    assert_type(tokenizer.synthesize(names, paths), list[Speech])
    assert_type(tokenizer.convert("a.flac", paths[0]), Speech)
    assert_type(tokenizer.convert(paths, names), list[Speech])

    # An unused ignore is reported, so each of these lines must be an error.
    tokenizer.encode(3)  # type: ignore[call-overload]
    tokenizer.encode_text(b"hello")  # type: ignore[arg-type]
    from istp_cli import misspelled_name  # type: ignore[attr-defined]  # noqa: F401
