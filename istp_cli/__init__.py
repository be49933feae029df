"""Speaker-invariant speech tokenization."""

from typing import TYPE_CHECKING, Any

__all__ = ["Speech", "TimedUnits", "Tokenizer", "UnitStream", "load_tokenizer"]

if TYPE_CHECKING:
    from istp_cli.inference.api import Speech, TimedUnits, Tokenizer, load_tokenizer
    from istp_cli.inference.streaming import UnitStream
else:
    # Hidden from type checkers, which would otherwise accept any name.
    def __getattr__(name: str) -> Any:
        # Imported lazily, so that commands without a model never import torch.
        if name in __all__:
            from istp_cli.inference import api

            return getattr(api, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
