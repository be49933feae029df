"""Recognition of istp's output formats from a file's content, for the overwrite check.

Reading the file needs no stored state, and accepts the outputs of earlier releases.
Every command imports this module, so heavy imports are deferred until an output exists.
"""

import json
import mmap
import re
from itertools import islice
from pathlib import Path

SAMPLED_ENTRY_COUNT = 100
HEADER_BYTES = 4096
# A manifest with more columns can be read as units too, but istp did not write it.
UNIT_COLUMNS = {"id", "units"}
# Kaldi tables whose values may all be integers, and so parse as units: LibriSpeech's speakers are numbers.
KALDI_TABLE_NAME = re.compile(r"segments|(utt|spk|reco)2\w+")


def is_unit_table(path: Path) -> bool:
    """Return whether `path` is a unit table. A file that cannot be parsed raises `TableError`."""
    from istp_cli.kaldi.formats.detection import TableFormat, detect_input_format
    from istp_cli.kaldi.streams import open_input
    from istp_cli.kaldi.table_reader import read_units

    for alias in (path, path.resolve()):
        if KALDI_TABLE_NAME.fullmatch(alias.name) or (alias.name == "text" and alias.with_name("wav.scp").exists()):
            return False
    entries = list(islice(read_units(f"ark:{path}"), SAMPLED_ENTRY_COUNT))
    with open_input(path) as stream:
        table_format = detect_input_format(stream, str(path))
        if table_format is TableFormat.PARQUET:
            from pyarrow.parquet import read_schema

            return set(read_schema(stream).names) == UNIT_COLUMNS
        first_line = stream.readline()
    if table_format is TableFormat.JSONL:
        return set(json.loads(first_line)) == UNIT_COLUMNS
    # A list of words also parses, as keys with no units. The writer puts a space after such a key.
    return b" " in first_line or any(len(units) for _, units in entries)


def is_unit_scp(path: Path) -> bool:
    """Return whether `path` is an scp whose ark is a unit table, or has been deleted."""
    ark_path, _, offset = next(iter(sample_table(path).values()), "").rpartition(":")
    return bool(ark_path) and offset.isdecimal() and (not Path(ark_path).exists() or is_unit_table(Path(ark_path)))


def is_bpe_model(path: Path) -> bool:
    """Return whether `path` is a non-empty BPE model. A file that cannot be loaded raises."""
    from istp_cli.models.ulm.bpe import Bpe

    return len(Bpe.load(path)) > 0


def is_onnx_tokenizer(path: Path) -> bool:
    """Return whether `path` is an ONNX graph with the input and output of `istp export`."""
    # The protobuf encodings of the graph's input and output names. onnx is an optional dependency.
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(content.rfind(name) >= 0 for name in (b"\n\x07samples", b"\n\x05units"))


def sample_table(path: Path) -> dict[str, str]:
    """Return the first `SAMPLED_ENTRY_COUNT` entries of the text table at `path`."""
    from istp_cli.kaldi.tables import read_rows

    return {key: value for _, key, value in islice(read_rows(path), SAMPLED_ENTRY_COUNT)}


def read_file_header(path: Path) -> bytes:
    """Return the first `HEADER_BYTES` bytes of `path`."""
    with path.open("rb") as stream:
        return stream.read(HEADER_BYTES)


def read_json_object(path: Path) -> dict[str, object]:
    """Return the JSON object in `path`, or {} if it has another JSON type."""
    content = json.loads(path.read_bytes())
    return content if isinstance(content, dict) else {}
