"""Building synthesis requests from each input type of `istp synthesize` and `istp convert`."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from istp_cli.errors import TableError
from istp_cli.kaldi.data_dir import load_utterances
from istp_cli.kaldi.meta_list import MetaListEntry
from istp_cli.kaldi.table_reader import read_units
from istp_cli.kaldi.table_specifier import TableSpecifier
from istp_cli.kaldi.tables import read_table
from istp_cli.kaldi.utterance import Utterance
from istp_cli.models.metadata import METADATA_FILENAME, ModelMetadata
from istp_cli.steps.synthesis.synthesize import SynthesisRequest, format_utterance_name


def load_text_requests(table: str, references: str, channel: int | None) -> dict[str, SynthesisRequest]:
    """Return a text-to-speech request for each key of a text table.

    Args:
        table: A text table or a data directory.
        references: One audio file for all keys, or a corpus with the same keys.
        channel: The audio channel to read, or None to average the channels.
    """
    path = Path(table) / "text" if Path(table).is_dir() else TableSpecifier.parse(table).ark_path or table
    return _attach_references(read_table(path), table, references, channel)


def load_unit_requests(table: str, references: str, channel: int | None) -> dict[str, SynthesisRequest]:
    """Return a request for each key of a unit table.

    Args:
        table: The unit table's rspecifier.
        references: One audio file for all keys, or a corpus with the same keys.
        channel: The audio channel to read, or None to average the channels.
    """
    return _attach_references(dict(read_units(table)), table, references, channel)


def load_audio_requests(corpus: str, references: str, channel: int | None) -> dict[str, SynthesisRequest]:
    """Return a voice conversion request for each utterance of a corpus.

    Args:
        corpus: The source audio file, wav.scp or data directory.
        references: One audio file for all keys, or a corpus with the same keys.
        channel: The audio channel to read, or None to average the channels.
    """
    sources = {utterance.key: utterance for utterance in load_utterances(corpus, channel)}
    return _attach_references(sources, corpus, references, channel)


def build_text_request(text: str, reference: str, channel: int | None) -> SynthesisRequest:
    """Return the request for a single text.

    Args:
        text: The text to synthesize.
        reference: An audio file, or a corpus of exactly one utterance.
        channel: The audio channel to read, or None to average the channels.
    """
    utterances = load_utterances(reference, channel)
    if len(utterances) != 1:
        raise TableError(f"{reference} contains {len(utterances)} utterances. Pass one audio file as --reference.")
    return SynthesisRequest(text, utterances[0], "the text")


def build_list_requests(pairs: Iterable[MetaListEntry], is_conversion: bool) -> dict[str, SynthesisRequest]:
    """Return the requests of a Seed-TTS list, by pair name.

    Args:
        pairs: The list's rows.
        is_conversion: True to convert the rows that have source audio, False to synthesize every row's text.
    """
    if is_conversion:
        return {
            pair.name: SynthesisRequest(pair.source, pair.reference, format_utterance_name(pair.source))
            for pair in pairs
            if pair.source
        }
    return {
        pair.name: SynthesisRequest(pair.text, pair.reference, f"{pair.reference.origin}: the text") for pair in pairs
    }


def get_unit_table_origin(table: str) -> tuple[str | None, bool]:
    """Identify the model that wrote a unit table inside an experiment.

    Args:
        table: The unit table's rspecifier.

    Returns:
        The tokenizer's fingerprint and whether the units are T2U pseudo-labels; (None, False) for any other table.
    """
    specifier = TableSpecifier.parse(table)
    path = Path(specifier.scp_path or specifier.ark_path).resolve()
    s2u_dir = path.parent.parent / "s2u"
    if not (path.with_suffix(".fingerprint").exists() and (s2u_dir / METADATA_FILENAME).exists()):
        return None, False
    return ModelMetadata.load(s2u_dir).units_from, path.stem == "pseudo"


def _attach_references(
    contents: Mapping[str, str | Utterance | np.ndarray], table_name: str, references: str, channel: int | None
) -> dict[str, SynthesisRequest]:
    """Pair each content with its reference. A single reference applies to all keys; several are matched by key."""
    if not contents:
        raise TableError(f"{table_name} is empty. Pass a table with at least one entry.")
    reference_by_key = {utterance.key: utterance for utterance in load_utterances(references, channel)}
    if len(reference_by_key) == 1:
        reference_by_key = dict.fromkeys(contents, *reference_by_key.values())
    if missing_keys := contents.keys() - reference_by_key.keys():
        raise TableError(
            f"{references} has no reference for key {min(missing_keys)} of {table_name}. "
            "Pass one reference per key, or one audio file for all keys."
        )
    requests = {}
    for key, content in contents.items():
        name = format_utterance_name(content) if isinstance(content, Utterance) else f"{table_name}: utterance {key}"
        requests[key] = SynthesisRequest(content, reference_by_key[key], name)
    return requests
