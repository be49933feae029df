"""An experiment's config, datasets and directories."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from istp_cli.config.loader import apply_settings, load_config, read_stored_settings
from istp_cli.errors import ConfigError, StepError, TableError
from istp_cli.kaldi.data_dir import DataDir
from istp_cli.models.metadata import find_model
from istp_cli.pipeline.datasets import Dataset, open_data_dir
from istp_cli.pipeline.hashed_settings import get_encoder_settings
from istp_cli.text.frontend import get_frontend_id
from istp_cli.utils.hashing import hash_values

Method = TypeVar("Method", bound=Callable)
# A dataset's tables are stored in a round's subdirectory of the same name, which must not collide with these.
RESERVED_DATASET_NAMES = ("s2u", "t2u", "u2s", "log")


def memoize(method: Method) -> Method:
    """Cache the results of `method` on its instance, by positional arguments."""

    @wraps(method)
    def call_cached(self: Any, *arguments: Any) -> Any:
        cache = vars(self).setdefault("_method_cache", {})
        key = (method.__name__, *arguments)
        if key not in cache:
            cache[key] = method(self, *arguments)
        return cache[key]

    return cast(Method, call_cached)


class ExperimentPaths:
    """An experiment's config, datasets and directories. A dataset's name is the base name of its data directory.

    Args:
        directory: The experiment directory, which contains config.yaml.
        files: YAML files that override the stored config for this command.
        overrides: `key=value` settings that override `files`.

    Attributes:
        stored_config: The config without `files` and `overrides`.
        dump_overrides: The `overrides` that select the dump directory. A suggested command has to repeat them.
        tokenized_sets: The data directories that every round tokenizes, by dataset name.
        data_dirs: `tokenized_sets` and `data.u2s_train`, which only the rounds with a de-tokenizer tokenize.
        voice_sets: The training, validation and test sets of `data.voice`, which has a single speaker.
        u2s_sets: The de-tokenizer's training set, followed by its validation sets.
        u2s_from_text_flags: For each unit source that the de-tokenizer trains on, whether it is the T2U.
    """

    def __init__(self, directory: Path, files: Sequence[Path] = (), overrides: Sequence[str] = ()) -> None:
        # Resolved once, since another run may retarget the symlink exp/latest.
        self.directory = directory.resolve()
        if not (self.directory / "config.yaml").is_file():
            raise StepError(
                f"{directory} is not an experiment: it has no config.yaml.\n"
                "Create one with ./run.sh --stop_stage 1, or select another with --exp-dir."
            )
        self.stored_config = apply_settings(read_stored_settings(self.directory / "config.yaml"))
        self.config = load_config(files, overrides, self.stored_config)
        self.dump_overrides = [entry for entry in overrides if entry.startswith(("encoder.", "audio.", "data."))]

        data = self.config.data
        if data.train is None:
            raise ConfigError(f"{directory}/config.yaml names no training set. Run istp configure with --train-set.")
        self.train_set = Path(data.train).name
        self.valid_sets = [Path(path).name for path in data.valid]
        self.test_sets = [Path(path).name for path in data.test]
        self.voice_sets = [Path(path).name for path in data.voice]
        self.tokenized_sets: dict[str, Path] = {}
        for path in map(Path, (data.train, *data.valid, *data.test, *data.voice)):
            if self.tokenized_sets.setdefault(path.name, path) != path or path.name in RESERVED_DATASET_NAMES:
                raise ConfigError(f"the dataset name {path.name} is reserved or already in use. Rename {path}.")

        u2s_train_dir = Path(data.u2s_train or data.train)
        u2s_train_set = u2s_train_dir.name
        self.data_dirs = {u2s_train_set: u2s_train_dir} | self.tokenized_sets
        unavailable_names = (*RESERVED_DATASET_NAMES, *self.valid_sets, *self.test_sets)
        if self.data_dirs[u2s_train_set] != u2s_train_dir or u2s_train_set in unavailable_names:
            raise ConfigError(
                f"the dataset name {u2s_train_set} is reserved or already in use. "
                f"Rename {u2s_train_dir}, or set data.u2s_train to another directory."
            )
        self.u2s_sets = self.voice_sets[:2] or [u2s_train_set, *self.valid_sets]
        self.u2s_from_text_flags = (False, True) if self.config.u2s.t2u_share and not data.voice else (False,)

    @cached_property
    def training_sets(self) -> list[str]:
        """The training set, followed by the validation sets."""
        return [self.train_set, *self.valid_sets]

    @cached_property
    def held_out_sets(self) -> list[str]:
        """All tokenized sets except the training set."""
        return [name for name in self.tokenized_sets if name != self.train_set]

    def select_sets(self, dataset_name: str | None) -> list[str]:
        """Return `[dataset_name]`, or all tokenized sets if it is None. An unknown name raises ConfigError."""
        if dataset_name is not None and dataset_name not in self.data_dirs:
            raise ConfigError(
                f"{self.directory} has no set {dataset_name}. Its sets are {', '.join(self.tokenized_sets)}."
            )
        return [dataset_name] if dataset_name else list(self.tokenized_sets)

    @memoize
    def open_dataset(self, dataset_name: str) -> Dataset:
        """Return the utterances and labels of `dataset_name`, which must have transcripts or phones."""
        path = self.data_dirs[dataset_name]
        if not (path / "wav.scp").exists():
            command = f"./run.sh --tag {shlex.quote(self.directory.name)} --stop_stage 1"
            raise StepError(f"{path} is not a data directory yet.\nMake it with: {command}")
        dataset = open_data_dir(path, self.config.audio.channel, lambda: self._read_data_dir(dataset_name))
        if dataset.labels.keys().isdisjoint(("text", "phones")):
            raise TableError(f"{path} has no transcripts. Add a text or a phones table.")
        return dataset

    def load_data_dir(self, dataset_name: str) -> DataDir:
        """Load all of `dataset_name` into memory, at about 1 KB per utterance. `open_dataset` scales further."""
        self.open_dataset(dataset_name)
        return self._read_data_dir(dataset_name)

    def get_languages(self, dataset_name: str) -> Mapping[str, str]:
        """Return the language of each utterance of `dataset_name`, by key."""
        return self.open_dataset(dataset_name).labels["utt2lang"]

    def is_synthetic(self, dataset_name: str) -> bool:
        """Return whether the data directory of `dataset_name` is marked as synthetic speech."""
        return (self.data_dirs[dataset_name] / "synthetic").exists()

    def stores_features(self, dataset_name: str) -> bool:
        """Return whether the features of `dataset_name` are dumped to disk.

        Those of `data.u2s_train` never are: that set is large, and few rounds tokenize it.
        """
        return dataset_name in self.tokenized_sets and not self.config.encoder.on_the_fly

    @memoize
    def get_audio_settings(self, dataset_name: str) -> dict[str, Any]:
        """Return the step settings that identify the audio of `dataset_name`."""
        return {"audio": self.open_dataset(dataset_name).fingerprint}

    @memoize
    def get_text_settings(self, dataset_name: str) -> dict[str, Any]:
        """Return the step settings that determine the phones of `dataset_name`."""
        dataset = self.open_dataset(dataset_name)
        if "phones" in dataset.labels:
            return {"phones": dataset.hash_labels("phones")}
        lexicon_path = self.config.data.lexicon
        lexicon_hex = Path(lexicon_path).read_bytes().hex() if lexicon_path else None
        frontend_id = get_frontend_id(self.config.text.sandhi)
        return {"text": dataset.hash_labels("text"), "lexicon": hash_values(lexicon_hex), "front_end": frontend_id}

    @memoize
    def get_dump_dir(self, dataset_name: str) -> Path:
        """Return the directory of the phones and features of `dataset_name`, named by a hash of their inputs."""
        input_hash = hash_values(
            (get_encoder_settings(self.config.encoder), not self.stores_features(dataset_name)),
            self.get_audio_settings(dataset_name),
            self.get_text_settings(dataset_name),
        )
        return Path(self.config.data.dump_dir) / input_hash / dataset_name

    def get_round_dir(self, round_index: int) -> Path:
        """Return the directory of the models and unit tables of round `round_index`."""
        return self.directory / f"round{round_index}"

    def get_control_dir(self, name: str) -> Path:
        """Return the directory of the baseline tokenizer `name`."""
        return self.directory / "controls" / name

    def find_init_model(self, component: str) -> Path:
        """Return the directory of the `component`, s2u or t2u, of the model that this experiment adapts."""
        return find_model(Path(str(self.config.init_model)), component)

    @memoize
    def _read_data_dir(self, dataset_name: str) -> DataDir:
        return DataDir.load(self.data_dirs[dataset_name], self.config.audio.channel)
