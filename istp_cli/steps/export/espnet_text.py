"""Writing units as the text that ESPnet's discrete-unit recipes (asr2) read."""

import logging
import re
from pathlib import Path

import numpy as np

from istp_cli.errors import ConfigError
from istp_cli.files import write_text
from istp_cli.kaldi.table_reader import read_units
from istp_cli.kaldi.tables import write_table
from istp_cli.models.ulm.bpe import MAX_UNITS, units_to_characters
from istp_cli.utils.units import check_vocabulary, dedup_units

logger = logging.getLogger(__name__)


def write_espnet_text(rspecifier: str, output_dir: Path, name: str, num_units: int) -> None:
    """Write `text.ts.NAME` (frame-level units), `text.rm.NAME` (deduplicated) and `tokens.NAME.txt`.

    Args:
        rspecifier: The unit table.
        output_dir: The directory of the three files.
        name: ESPnet's `src_lang`.
        num_units: The vocabulary size.
    """
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise ConfigError(f"--name is {name!r}. Give letters, digits and underscores, such as istp.")
    if num_units > MAX_UNITS:
        raise ConfigError(
            f"the vocabulary has {num_units} units, but ESPnet's one character per unit allows at most {MAX_UNITS}. "
            "Use fewer units."
        )
    texts: dict[str, dict[str, str]] = {"ts": {}, "rm": {}}
    for key, units in read_units(rspecifier):
        check_vocabulary(key, units, num_units)
        if len(units):
            texts["ts"][key] = units_to_characters(units)
            texts["rm"][key] = units_to_characters(dedup_units(units))
        else:
            logger.info(f"left out: {key} has no units, and ESPnet rejects an empty line")
    tokens = ["<blank>", "<unk>", *units_to_characters(np.arange(num_units)), "<sos/eos>"]
    # Written first, since the output check recognizes an earlier run by its token list.
    write_text(output_dir / f"tokens.{name}.txt", "".join(f"{token}\n" for token in tokens))
    for variant, lines in texts.items():
        write_table(output_dir / f"text.{variant}.{name}", lines)
    logger.info(f"wrote text.ts.{name}, text.rm.{name} and tokens.{name}.txt in {output_dir}")
