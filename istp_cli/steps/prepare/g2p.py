"""Grapheme-to-phoneme conversion (G2P) of transcript tables."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path

from istp_cli.config import Config, FsqConfig
from istp_cli.errors import TableError, TextError
from istp_cli.kaldi.database import split_batches
from istp_cli.kaldi.table_index import open_table
from istp_cli.kaldi.table_specifier import TableSpecifier
from istp_cli.kaldi.tables import write_rows
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.sharding import log_output_counts
from istp_cli.pipeline.step import run_step
from istp_cli.text.characters import UnreadableCharacterError
from istp_cli.text.frontend import Frontend, phonemize_table, read_lexicon
from istp_cli.text.phone_ids import split_tone_or_stress

logger = logging.getLogger(__name__)

_MAX_LOGGED_UTTERANCES = 20


def load_lexicon(config: Config) -> dict[str, list[str]]:
    """Return the pronunciations in `config.data.lexicon` by word, or an empty dict if it is unset."""
    return read_lexicon(config.data.lexicon) if config.data.lexicon else {}


def build_frontend(config: Config) -> Frontend:
    """Return the front end with the lexicon and the sandhi convention of `config`."""
    return Frontend(load_lexicon(config), config.text.sandhi)


def stream_phones(
    texts: Mapping[str, str], origin: str, frontend: Frontend, unreadable: dict[str, str] | None = None
) -> Iterator[tuple[str, str]]:
    """Yield each key with its transcript's phones as one string. The arguments are those of `phonemize_table`."""
    for batch in split_batches(texts.items()):
        for key, phones in phonemize_table(dict(batch), frontend, origin, unreadable).items():
            yield key, " ".join(phones)


def phonemize_corpus(texts: Mapping[str, str], origin: str, frontend: Frontend) -> tuple[dict[str, str], int]:
    """Return each transcript's phones, and the number that have none because of an unreadable character.

    Args:
        texts: Transcripts by key.
        origin: The table's name in messages.
        frontend: The front end that converts them.
    """
    unreadable: dict[str, str] = {}
    return dict(_stream_corpus_phones(texts, origin, frontend, unreadable)), len(unreadable)


def _stream_corpus_phones(
    texts: Mapping[str, str], origin: str, frontend: Frontend, unreadable: dict[str, str]
) -> Iterator[tuple[str, str]]:
    """Yield the rows of `stream_phones`, and then warn of the unreadable transcripts, or raise if all are."""
    has_phones = False
    for key, line in stream_phones(texts, origin, frontend, unreadable):
        has_phones = has_phones or bool(line)
        yield key, line
    if not unreadable:
        return
    if not has_phones:
        key, character = next(iter(unreadable.items()))
        raise TextError(f"{origin}: no transcript is readable. Utterance {key}: {UnreadableCharacterError(character)}")
    examples = [f"{key} ({character!r})" for key, character in islice(unreadable.items(), _MAX_LOGGED_UTTERANCES)]
    logger.warning(
        "%s: %d of %d utterances have a character that the front end cannot read, and get no phones: %s%s",
        origin,
        len(unreadable),
        len(texts),
        ", ".join(examples),
        ", and others, which `istp validate` lists" if len(unreadable) > len(examples) else "",
    )


def to_decoder_phones(line: str, config: FsqConfig) -> list[str]:
    """Return the targets of round 0's phone decoder for `line`: no English stress, and tones if `config.tones`."""
    return [phone if config.tones and not phone.isupper() else split_tone_or_stress(phone)[0] for phone in line.split()]


def phonemize_file(text: str, output: str, config: Config) -> None:
    """Convert a transcript table to a phone table outside any experiment.

    Args:
        text: The path or specifier of the transcripts.
        output: The path or specifier of the phones.
        config: Supplies `data.lexicon` and `text.sandhi`.
    """
    source = TableSpecifier.parse(text)
    target = TableSpecifier.parse(output)
    if source.scp_path or target.scp_path:
        raise TableError("transcripts and phones are text tables, which have no scp. Give plain paths, or ark,t:PATH.")
    texts = open_table(source.ark_path, allow_empty=True)
    write_rows(target.ark_path, _stream_corpus_phones(texts, text, build_frontend(config), {}))


def write_phones(experiment: Experiment, dataset_name: str | None) -> None:
    """Write the phone tables of an experiment's datasets. A data directory's `phones` table is used as it is.

    Args:
        experiment: The experiment.
        dataset_name: One dataset, or None for all tokenized sets.
    """
    frontend = build_frontend(experiment.config)

    def write_phone_table(name: str, path: Path) -> dict[str, int]:
        labels = experiment.open_dataset(name).labels
        unreadable: dict[str, str] = {}
        counts = {"utterances": 0, "with no phones": 0}

        def count_rows(rows: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
            for key, line in rows:
                counts["utterances"] += 1
                counts["with no phones"] += not line
                yield key, line

        if "phones" in labels:
            write_rows(path, count_rows(labels["phones"].items()))
        else:
            origin = str(experiment.data_dirs[name] / "text")
            write_rows(path, count_rows(_stream_corpus_phones(labels["text"], origin, frontend, unreadable)))
        if unreadable:
            counts["with an unreadable character"] = len(unreadable)
        log_output_counts(path, counts)
        return counts

    for name in experiment.select_sets(dataset_name):
        step = experiment.graph.get_phones_step(name)
        run_step(step, partial(write_phone_table, name, step.outputs[0]))


def read_phones(experiment: Experiment, dataset_name: str) -> Mapping[str, str]:
    """Return the phones of each utterance of `dataset_name` as one string, which takes far less memory than a list."""
    return open_table(experiment.graph.get_phones_step(dataset_name).outputs[0], allow_empty=True)
