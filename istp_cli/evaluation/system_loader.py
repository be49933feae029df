"""Loads the units of the systems to score: from users' tables, or by running stored models."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from istp_cli.errors import ConfigError, TableError
from istp_cli.evaluation.cache import ArrayCache
from istp_cli.evaluation.result_types import SystemRole
from istp_cli.evaluation.system import System, UnitTables
from istp_cli.kaldi.table_reader import stream_tokens
from istp_cli.metrics.error_context import add_table_names
from istp_cli.metrics.sequences import check_sequence_lengths
from istp_cli.metrics.system_names import is_reserved_name
from istp_cli.models.manifest import resolve_bundled_name
from istp_cli.models.metadata import METADATA_FILENAME, WEIGHTS_FILENAME, find_model
from istp_cli.progress import Progress
from istp_cli.utils.hashing import hash_file_sampled, match_encoder_fingerprints
from istp_cli.utils.keys import get_source_key
from istp_cli.utils.units import dedup_units

if TYPE_CHECKING:
    from istp_cli.inference.s2u import SpeechToUnit

# Yields one array for each utterance key.
ArrayReader = Callable[[Sequence[str]], Iterator[np.ndarray]]
# Units by system name, then by utterance key.
UserTables = Mapping[str, Mapping[str, np.ndarray]]


@dataclass(frozen=True)
class SystemSpec:
    """One tokenizer from the command line. `sources` holds its table specifiers, or one istp model directory."""

    name: str
    sources: list[str]

    @property
    def model_dir(self) -> Path | None:
        return find_model(Path(self.sources[0]), "s2u") if _is_model_dir(self.sources[0]) else None


@dataclass(frozen=True)
class UtteranceSource:
    """The audio of some utterances and, optionally, their features from the encoder `encoder_fingerprint`."""

    keys: Sequence[str]
    cache_key: object
    """JSON-serializable values that identify the audio."""
    read_audio: ArrayReader
    read_features: ArrayReader | None = None
    encoder_fingerprint: str = ""


@dataclass(frozen=True)
class SystemLoader:
    """Loads systems on one selection of utterances. Both kinds of sources are by set name."""

    sources: Mapping[str, UtteranceSource]
    perturbed_sources: Mapping[str, UtteranceSource]
    cache: ArrayCache

    def load_model_system(self, name: str, role: SystemRole, model_dir: Path, overrides: Sequence[str] = ()) -> System:
        """Tokenize the original and the perturbed utterances with a stored model.

        Args:
            name: The system's name in the results.
            role: The system's role in the results.
            model_dir: The S2U model's directory.
            overrides: `key=value` overrides of the model's config.
        """
        model = _load_model(model_dir, overrides)
        units = self._tokenize_sets(model, self.sources)
        return System(name, role, units, self._tokenize_sets(model, self.perturbed_sources))

    def load_perturbed_units(self, model_dir: Path, overrides: Sequence[str]) -> UnitTables:
        """Tokenize only the perturbed utterances with the model in `model_dir`, given its config `overrides`."""
        return self._tokenize_sets(_load_model(model_dir, overrides), self.perturbed_sources)

    def load_compared_system(
        self, spec: SystemSpec, tables: UserTables, perturbed_keys: Mapping[str, Collection[str]]
    ) -> System:
        """Load a system that the user named.

        Args:
            spec: The system's name and sources.
            tables: The output of `read_user_tables`.
            perturbed_keys: By set name, the perturbed utterances to look up in its table.
        """
        if model_dir := spec.model_dir:
            return self.load_model_system(spec.name, "compared", model_dir)
        table = tables[spec.name]
        perturbed_units = {
            set_name: {key: table[key] for key in keys if key in table} for set_name, keys in perturbed_keys.items()
        }
        return System(spec.name, "compared", dict.fromkeys(self.sources, table), perturbed_units)

    def _tokenize_sets(self, model: "SpeechToUnit", sources: Mapping[str, UtteranceSource]) -> UnitTables:
        model_hashes = [hash_file_sampled(model.model_dir / name) for name in (WEIGHTS_FILENAME, METADATA_FILENAME)]
        return {
            set_name: self.cache.load_or_compute(
                "units",
                [model_hashes, source.cache_key, list(source.keys)],
                partial(_tokenize_source, model, source, set_name),
            )
            for set_name, source in sources.items()
        }


class _TokenIds(dict[str, int]):
    """Maps tokens to ids. A decimal integer keeps its value, so reports show the user's ids. Others are below -1."""

    def __missing__(self, token: str) -> int:
        is_integer = token.isascii() and token.isdigit() and len(token) < 10 and token == str(int(token))
        self[token] = int(token) if is_integer else -2 - len(self)
        return self[token]


def parse_system_specs(arguments: Sequence[str], option: str, in_experiment: bool = False) -> list[SystemSpec]:
    """Parse NAME=TABLE arguments. A repeated NAME adds a table to that system.

    Args:
        arguments: The command-line arguments.
        option: The option that they belong to, for error messages.
        in_experiment: Whether the names of the rounds and the controls are reserved too.
    """
    sources_by_name = defaultdict(list)
    for argument in arguments:
        name, _, source = argument.partition("=")
        if not (name.strip() and source):
            raise ConfigError(f"{option} {argument}: expected NAME=TABLE, such as hubert=scp:units.scp.")
        if is_reserved_name(name, in_experiment):
            raise ConfigError(f"{option} {argument}: the name {name} is reserved by the report. Choose another name.")
        sources_by_name[name].append(source)
    for name, sources in sources_by_name.items():
        if len(sources) > 1 and any(map(_is_model_dir, sources)):
            raise ConfigError(
                f"{option}: {name} has {len(sources)} sources, and one is a model directory. "
                "Give the model a separate name."
            )
    return [SystemSpec(name, sources) for name, sources in sources_by_name.items()]


def check_reference(reference: str | None, system_names: Sequence[str]) -> None:
    """Raise ConfigError if `reference` is given and is not one of `system_names`."""
    if reference is not None and reference not in system_names:
        raise ConfigError(f"--reference {reference}: unknown tokenizer. Choose from: {', '.join(system_names)}.")


def read_user_tables(specs: Sequence[SystemSpec], keys: Collection[str]) -> UserTables:
    """Read the units of `keys`, and of their perturbed versions, for each of `specs` that is not a model."""
    return {spec.name: _read_unit_tables(spec.sources, keys) for spec in specs if not spec.model_dir}


def _read_unit_tables(specifiers: Sequence[str], keys: Collection[str]) -> dict[str, np.ndarray]:
    token_ids = _TokenIds()
    table: dict[str, np.ndarray] = {}
    specifier_by_key: dict[str, str] = {}
    for specifier in specifiers:
        for key, tokens in stream_tokens(specifier):
            if key not in keys and get_source_key(key) not in keys:
                continue
            units = np.array([token_ids[token] for token in tokens], np.int32)
            with add_table_names(specifier):
                check_sequence_lengths([(key, dedup_units(units))])
            if key in table and not np.array_equal(units, table[key]):
                raise TableError(
                    f"{specifier_by_key[key]} and {specifier} have different units for {key}. Remove one entry."
                )
            table[key] = units
            specifier_by_key[key] = specifier
    if not table:
        raise TableError(
            f"{', '.join(specifiers)} has no utterance of the data. Use the keys of wav.scp or segments, such as "
            f"{min(keys)}."
        )
    return table


def _is_model_dir(source: str) -> bool:
    return resolve_bundled_name(Path(source)).is_dir()


def _load_model(model_dir: Path, overrides: Sequence[str]) -> "SpeechToUnit":
    # Imported lazily: scoring tables needs no torch.
    from istp_cli.inference.s2u import SpeechToUnit

    return SpeechToUnit(model_dir, overrides=overrides)


def _tokenize_source(model: "SpeechToUnit", source: UtteranceSource, set_name: str) -> dict[str, np.ndarray]:
    """Tokenize the stored features if they come from the model's encoder, and otherwise the audio."""
    table = {}
    with Progress(f"tokenizing {set_name}", len(source.keys)) as progress:
        if source.read_features and match_encoder_fingerprints(
            source.encoder_fingerprint, model.metadata.encoder_fingerprint
        ):
            outputs = model.tokenize_features(source.read_features(source.keys))
        else:
            outputs = model.tokenize_audio(source.read_audio(source.keys))
        for key, units in zip(source.keys, outputs, strict=True):
            table[key] = units.astype(np.int32)
            progress.advance()
    return table
