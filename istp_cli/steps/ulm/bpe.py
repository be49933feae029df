"""Training and applying byte-pair encoding (BPE) on unit tables."""

from pathlib import Path

from istp_cli.errors import TableError
from istp_cli.files import write_atomically
from istp_cli.kaldi.streams import is_stream
from istp_cli.kaldi.table_reader import read_units
from istp_cli.kaldi.table_specifier import TableSpecifier
from istp_cli.kaldi.table_writer import write_units
from istp_cli.models.ulm.bpe import Bpe
from istp_cli.progress import Progress
from istp_cli.utils.units import check_vocabulary, dedup_units

MAX_VOCABULARY_SIZE = 2**20


def infer_vocabulary_size(tables: list[str], declared_size: int | None) -> int:
    """Validate unit tables, and return `declared_size` or else the highest unit id plus one.

    Args:
        tables: The tables' rspecifiers. Pipes are rejected, since the caller reads the tables again.
        declared_size: The vocabulary size, if it is known.
    """
    max_unit = -1
    for table in tables:
        specifier = TableSpecifier.parse(table)
        if is_stream(specifier.scp_path or specifier.ark_path):
            raise TableError(f"{table} is read several times, so it cannot be a pipe. Write it to a file.")
        for key, units in read_units(table):
            check_vocabulary(key, units, declared_size or MAX_VOCABULARY_SIZE)
            max_unit = max(max_unit, int(units.max(initial=-1)))
    if max_unit < 0:
        raise TableError(f"{tables[0]} contains no units. Pass a table written by istp extract.")
    return declared_size or max_unit + 1


def fit_bpe(table: str, num_units: int, num_merges: int) -> Bpe:
    """Return a BPE model trained on a table's deduplicated units.

    Args:
        table: The unit table's rspecifier.
        num_units: The unit vocabulary size.
        num_merges: The maximum number of merged tokens.
    """
    with Progress("training BPE", 0):
        return Bpe.train((dedup_units(units) for _, units in read_units(table)), num_units, num_merges)


def train_bpe(table: str, model_path: Path, num_merges: int, num_units: int | None) -> None:
    """Train a BPE model and save it.

    Args:
        table: The unit table's rspecifier.
        model_path: The output file.
        num_merges: The maximum number of merged tokens.
        num_units: The unit vocabulary size, or None to infer it from the table.
    """
    save_bpe(fit_bpe(table, infer_vocabulary_size([table], num_units), num_merges), model_path)


def save_bpe(bpe: Bpe, model_path: Path) -> None:
    """Write a SentencePiece model file atomically.

    Args:
        bpe: The trained model.
        model_path: The output file.
    """
    with write_atomically(model_path) as temp_path:
        temp_path.write_bytes(bpe.model_proto or b"")


def apply_bpe(model_path: Path, input_table: str, output_table: str, decode: bool) -> None:
    """Encode a unit table as BPE tokens, or decode a token table.

    Args:
        model_path: The BPE model.
        input_table: The input's rspecifier. Units are deduplicated before encoding.
        output_table: The output's wspecifier.
        decode: True to convert tokens to units.
    """
    bpe = Bpe.load(model_path)
    entries = (
        (key, bpe.decode(key, ids) if decode else bpe.encode(key, dedup_units(ids)))
        for key, ids in read_units(input_table)
    )
    write_units(output_table, entries)
