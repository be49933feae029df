"""T2U decoding of phones or text to units, and reading those pseudo-labels as CTC targets."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING

import numpy as np

from istp_cli.kaldi.database import spool_rows
from istp_cli.kaldi.scp import ScpTable
from istp_cli.kaldi.table_index import derive_table, open_table
from istp_cli.kaldi.table_specifier import TableSpecifier
from istp_cli.kaldi.table_writer import write_units
from istp_cli.models.metadata import WEIGHTS_FILENAME
from istp_cli.pipeline.datasets import hash_tables
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.sharding import Job, make_step_shards, run_sharded, split_groups, write_sharded_units
from istp_cli.steps.prepare.g2p import read_phones, stream_phones
from istp_cli.text.frontend import get_frontend_id
from istp_cli.utils.hashing import hash_file_sampled, hash_values

if TYPE_CHECKING:
    from istp_cli.inference.t2u import TextToUnit

SHARD_CHARACTERS = 200_000


def decode_pseudo_labels(experiment: Experiment, round_index: int, dataset_name: str | None, job: Job) -> None:
    """Write the pseudo-label tables of an experiment's datasets.

    Args:
        experiment: The experiment whose phones are read.
        round_index: The round whose T2U decodes them.
        dataset_name: One dataset, or None for all tokenized sets.
        job: Selects the shards that this process writes.
    """
    load_model = cache(partial(_load_t2u, experiment, round_index))
    for name in experiment.select_sets(dataset_name):
        step = experiment.graph.get_pseudo_labels_step(round_index, name)
        if not step.is_done():
            phones = read_phones(experiment, name)
            shards = make_step_shards(step, _split_into_shards(phones))
            run_sharded(step, shards, partial(_write_shard, load_model, phones), job)


def decode_text(model: "TextToUnit", text: str, output: str, job: Job) -> None:
    """Write the T2U units of a text table outside any experiment.

    Args:
        model: The T2U.
        text: A table of transcripts, or of phones if the model was trained on a `phones` table.
        output: The specifier of the unit table.
        job: Selects the shards that this process writes.
    """
    path = TableSpecifier.parse(text).ark_path or text
    metadata = model.metadata

    def read_valid_phones() -> Iterator[tuple[str, str]]:
        texts = open_table(path)
        for key, line in texts.items() if metadata.takes_phone_input else stream_phones(texts, text, model.frontend):
            model.validate_phones(line.split(), f"{text}: utterance {key}")
            yield key, line

    frontend_id = get_frontend_id(metadata.config.text.sandhi)
    phones_id = hash_values(metadata.takes_phone_input, metadata.phones, metadata.lexicon, frontend_id)
    phones = derive_table(path, f"phones-{phones_id}", read_valid_phones)
    model_id = hash_file_sampled(model.model_dir / WEIGHTS_FILENAME), model.metadata.config.decode.model_dump()
    write_sharded_units(
        output,
        _split_into_shards(phones),
        lambda keys: (model_id, [phones[key] for key in keys]),
        partial(_write_shard, lambda: model, phones),
        job,
        plan_id=(model_id, hash_tables(phones)),
    )


def make_target_reader(experiment: Experiment, round_index: int, dataset_name: str) -> Callable[[str], np.ndarray]:
    """Return a function from a key to its CTC target without prosody marks, or to an empty array if it has none.

    Args:
        experiment: The experiment.
        round_index: The round whose tokenizer learns the targets.
        dataset_name: The dataset of the keys.
    """
    table = ScpTable(*experiment.graph.get_s2u_targets_step(round_index, dataset_name).outputs)
    num_units = experiment.config.fsq.num_units
    return lambda key: table.read_units(key) % num_units if key in table else np.zeros(0, np.int32)


def _load_t2u(experiment: Experiment, round_index: int) -> "TextToUnit":
    from istp_cli.inference.t2u import TextToUnit

    overrides = [f"decode.{key}={value}" for key, value in experiment.config.decode]
    return TextToUnit(experiment.get_round_dir(round_index), overrides=overrides)


def _split_into_shards(phones: Mapping[str, str]) -> Iterator[list[str]]:
    """Yield the keys of each shard. Utterances with identical phones are in one shard, which decodes them once."""
    with spool_rows("key, line", phones.items()) as connection:
        connection.execute("CREATE INDEX by_line ON spool (line, key)")

        def list_groups() -> Iterator[tuple[list[str], int]]:
            for line, rows in groupby(connection.execute("SELECT line, key FROM spool ORDER BY line"), itemgetter(0)):
                yield [key for _, key in rows], len(line)

        yield from map(sorted, split_groups(list_groups, SHARD_CHARACTERS))


def _write_shard(
    load_model: Callable[[], "TextToUnit"], phones: Mapping[str, str], keys: Sequence[str], specifier: str
) -> dict[str, int]:
    model = load_model()
    split_line = cache(str.split)
    sentences = {key: split_line(line) for key in keys if (line := phones[key])}
    predictions = zip(sentences, model.predict_units(list(sentences.values())), strict=True)
    written_count = write_units(specifier, ((key, units) for key, units in predictions if units is not None))
    return {
        "utterances": written_count,
        "left out with no phones": len(keys) - len(sentences),
        "left out at the length cap": len(sentences) - written_count,
        "phones that training never met": sum(map(model.count_unknown_phones, sentences.values())),
    }
