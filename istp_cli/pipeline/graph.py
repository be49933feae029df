"""The step graph: the settings, inputs and outputs of every step of an experiment.

The order of a step's inputs and the keys of its settings are hashed, so changing either makes stored experiments stale.
"""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from istp_cli.models.manifest import compute_sha256
from istp_cli.models.s2u.heads import get_head
from istp_cli.pipeline.datasets import hash_tables
from istp_cli.pipeline.hashed_settings import get_encoder_settings, select_hashed_settings
from istp_cli.pipeline.paths import ExperimentPaths, memoize
from istp_cli.pipeline.step import MODEL_FILENAMES, Step, make_file_step, make_model_step, make_table_step
from istp_cli.pipeline.tokenizer_steps import RoundSteps
from istp_cli.utils.hashing import hash_values


class StepGraph:
    """The steps of the experiment that `paths` describes. Building a step runs nothing."""

    def __init__(self, paths: ExperimentPaths) -> None:
        self.paths = paths
        self.config = paths.config

    @memoize
    def get_phones_step(self, dataset_name: str) -> Step:
        """Return the step that converts the transcripts of `dataset_name` to phones."""
        path = self.paths.get_dump_dir(dataset_name) / "phones"
        return make_file_step(path, self.format_command("g2p"), self.paths.get_text_settings(dataset_name))

    @memoize
    def get_durations_step(self, dataset_name: str) -> Step:
        """Return the step that writes the utt2dur table of `dataset_name`."""
        path = self.paths.get_dump_dir(dataset_name) / "utt2dur"
        return make_file_step(path, self.format_command("dump-features"), self.paths.get_audio_settings(dataset_name))

    @memoize
    def get_features_step(self, dataset_name: str) -> Step:
        """Return the step that dumps the encoder features of `dataset_name`.

        For features that are computed on the fly, its only output is a file with the encoder's fingerprint.
        """
        dump_dir = self.paths.get_dump_dir(dataset_name)
        settings = get_encoder_settings(self.config.encoder) | self.paths.get_audio_settings(dataset_name)
        inputs = [self.get_durations_step(dataset_name)]
        step = make_table_step(dump_dir / "feats", self.format_command("dump-features"), settings, inputs)
        return step if self.paths.stores_features(dataset_name) else replace(step, outputs=(dump_dir / "on_the_fly",))

    @memoize
    def get_augmented_features_step(self) -> Step:
        """Return the step that dumps the features of the augmented training utterances."""
        config = self.config
        settings = {"hours": config.augment.hours, "seed": config.seed, "max_seconds": config.s2u.train.max_seconds}
        settings |= select_hashed_settings(config, ("augment.babble", "augment.silence"))
        return self._make_augmentation_step(self.paths.train_set, "augmented", settings, "dump-features")

    @property
    def augmentation_steps(self) -> list[Step]:
        """The augmented features step, or an empty list if no augmented features are stored."""
        is_stored = self.config.augment.hours and not self.config.encoder.on_the_fly
        return [self.get_augmented_features_step()] if is_stored else []

    @memoize
    def get_perturbed_features_step(self, dataset_name: str) -> Step:
        """Return the step that dumps the features of `dataset_name` under the robustness perturbations."""
        settings = {"seconds": self.config.eval.perturbed_seconds, "seed": self.config.eval.seed}
        settings |= select_hashed_settings(self.config, ("eval.perturbations",))
        return self._make_augmentation_step(dataset_name, "perturbed", settings, "eval")

    @memoize
    def get_mels_step(self, dataset_name: str) -> Step:
        """Return the step that dumps the mel frames of `dataset_name`, which all de-tokenizers share."""
        settings = select_hashed_settings(self.config, ("u2s.mel.",)) | self.paths.get_audio_settings(dataset_name)
        table = Path(self.config.data.dump_dir) / hash_values(settings) / dataset_name / "mels"
        return make_table_step(table, self.format_command("dump-mels"), settings)

    @memoize
    def get_round(self, round_index: int) -> RoundSteps:
        """Return the directory and the steps of the tokenizer of round `round_index`."""
        return RoundSteps(self, round_index)

    @memoize
    def get_s2u_step(self, round_index: int) -> Step:
        """Return the step that trains or imports the tokenizer of round `round_index`: FSQ in round 0, then CTC."""
        if round_index == 0 and self.config.init_model:
            return self._make_import_step(round_index, "s2u", self.format_command("train-s2u-fsq"))
        model_dir = self.paths.get_round_dir(round_index) / "s2u"
        training_sets = self.paths.training_sets
        inputs = [self.get_features_step(name) for name in training_sets]
        if round_index == 0:
            inputs += map(self.get_phones_step, training_sets)
            command = self.format_command("train-s2u-fsq")
            return self.make_training_step(model_dir, command, get_head("s2u-fsq").config_sections, inputs)
        inputs += [self.get_s2u_targets_step(round_index, name) for name in training_sets]
        inputs += self.augmentation_steps
        if self.config.loop.weights == "previous" or self.config.init_model:
            inputs.append(self.get_s2u_step(round_index - 1))
        command = self.format_command("train-s2u-ctc", round_index)
        return self.make_training_step(model_dir, command, get_head("s2u-ctc").config_sections, inputs)

    def get_s2u_targets_step(self, round_index: int, dataset_name: str) -> Step:
        """Return the step that writes the CTC targets of round `round_index` for `dataset_name`."""
        get_step = self.get_pseudo_labels_step if self.config.loop.targets == "t2u" else self.get_t2u_targets_step
        return get_step(round_index - 1, dataset_name)

    def get_units_step(self, round_index: int, dataset_name: str) -> Step:
        """Return the step that writes the frame-level units of round `round_index` for `dataset_name`."""
        return self.get_round(round_index).get_units_step(dataset_name)

    def get_dedup_step(self, round_index: int, dataset_name: str) -> Step:
        """Return the step that writes the deduplicated units of round `round_index` for `dataset_name`."""
        return self.get_round(round_index).get_dedup_step(dataset_name)

    def get_t2u_targets_step(self, round_index: int, dataset_name: str) -> Step:
        """Return the step that writes the T2U targets of round `round_index` for `dataset_name`."""
        get_step = self.get_dedup_step if self.config.loop.dedup else self.get_units_step
        return get_step(round_index, dataset_name)

    @memoize
    def get_t2u_step(self, round_index: int) -> Step:
        """Return the step that trains or imports the T2U of round `round_index`."""
        command = self.format_command("train-t2u", round_index)
        if self.config.init_model:
            # The T2U defines the unit ids, so adaptation never retrains it.
            return self._make_import_step(round_index, "t2u", command)
        inputs = []
        for name in self.paths.training_sets:
            inputs += [self.get_phones_step(name), self.get_t2u_targets_step(round_index, name)]
        if round_index and self.config.loop.weights == "previous":
            inputs.append(self.get_t2u_step(round_index - 1))
        model_dir = self.paths.get_round_dir(round_index) / "t2u"
        return self.make_training_step(model_dir, command, ("seed", "t2u.", "loop.dedup"), inputs)

    @memoize
    def get_pseudo_labels_step(self, round_index: int, dataset_name: str) -> Step:
        """Return the step that decodes the phones of `dataset_name` with the T2U of round `round_index`."""
        table = self.paths.get_round_dir(round_index) / dataset_name / "pseudo"
        settings, stored_settings = self.get_section_settings(("decode.",))
        inputs = [self.get_t2u_step(round_index), self.get_phones_step(dataset_name)]
        step = make_table_step(table, self.format_command("decode-t2u", round_index), settings, inputs)
        return replace(step, stored_settings=stored_settings)

    @memoize
    def get_validation_step(self, round_index: int) -> Step:
        """Return the step that scores round `round_index` on the validation sets, for round selection."""
        paths = self.paths
        inputs = [self.get_dedup_step(round_index, name) for name in paths.training_sets]
        inputs += [self.get_pseudo_labels_step(round_index, name) for name in paths.valid_sets]
        settings = select_hashed_settings(self.config, ("eval.seed", "eval.probe_hours", "eval.content.", "fsq.tones"))
        settings["labels"] = self._hash_training_labels()
        path = paths.get_round_dir(round_index) / "validation.json"
        return make_file_step(path, self.format_command("best-round"), settings, inputs)

    def get_u2s_step(self, round_index: int) -> Step:
        """Return the step that trains the de-tokenizer of round `round_index`."""
        return self.get_round(round_index).u2s_step

    @memoize
    def get_phone_recognizer_step(self) -> Step:
        """Return the step that trains the phone recognizer baseline."""
        inputs = [self.get_features_step(name) for name in self.paths.training_sets]
        inputs += map(self.get_phones_step, self.paths.training_sets)
        inputs += self.augmentation_steps
        sections = get_head("s2u-phones").config_sections
        model_dir = self.paths.get_control_dir("phones")
        return self.make_training_step(model_dir, self.format_command("eval"), sections, inputs)

    @memoize
    def get_recognized_phones_step(self, dataset_name: str) -> Step:
        """Return the step that writes the phones that round 0's decoder recognizes in `dataset_name`."""
        path = self.paths.get_round_dir(0) / dataset_name / "recognised"
        inputs = [self.get_s2u_step(0), self.get_features_step(dataset_name)]
        return make_file_step(path, self.format_command("eval"), {}, inputs)

    def format_command(self, command: str, round_index: int | None = None) -> str:
        """Return the command line that runs `istp command` on this experiment, for `round_index` if it is given."""
        round_option = "" if round_index is None else f" --round {round_index}"
        arguments = shlex.join([str(self.paths.directory), *self.paths.dump_overrides])
        return f"istp {command}{round_option} --exp-dir {arguments}"

    def get_section_settings(self, sections: tuple[str, ...]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the hashed settings under the key prefixes `sections`, with and without this command's overrides."""
        return select_hashed_settings(self.config, sections), select_hashed_settings(self.paths.stored_config, sections)

    def make_training_step(
        self, model_dir: Path, command: str, sections: tuple[str, ...], inputs: Sequence[Step], train_set: str = ""
    ) -> Step:
        """Return a step that trains a model on one of the experiment's datasets.

        Args:
            model_dir: The output directory.
            command: The command line that runs the step.
            sections: The prefixes of the config keys that the training reads.
            inputs: The steps whose outputs it reads.
            train_set: The name of its training set, by default the experiment's.
        """
        # utt2lang determines each utterance's sampling weight.
        languages = {"utt2lang": self._hash_languages(train_set or self.paths.train_set)}
        settings, stored_settings = self.get_section_settings(sections)
        return make_model_step(model_dir, command, settings | languages, inputs, stored_settings | languages)

    def _make_import_step(self, round_index: int, component: str, command: str) -> Step:
        source_dir = self.paths.find_init_model(component)
        settings = {"init_model": [compute_sha256(source_dir / name)[:12] for name in MODEL_FILENAMES]}
        return make_model_step(self.paths.get_round_dir(round_index) / component, command, settings)

    def _make_augmentation_step(self, dataset_name: str, prefix: str, settings: dict[str, Any], command: str) -> Step:
        settings = settings | {"utt2lang": self._hash_languages(dataset_name)}
        table = self.paths.get_dump_dir(dataset_name) / f"{prefix}-{hash_values(settings)}" / "feats"
        settings |= get_encoder_settings(self.config.encoder) | self.paths.get_audio_settings(dataset_name)
        return make_table_step(table, self.format_command(command), settings)

    @memoize
    def _hash_languages(self, dataset_name: str) -> str:
        return self.paths.open_dataset(dataset_name).hash_labels("utt2lang")

    @memoize
    def _hash_training_labels(self) -> str:
        datasets = map(self.paths.open_dataset, self.paths.training_sets)
        return hash_tables([(dataset.labels["utt2lang"], dataset.labels["utt2spk"]) for dataset in datasets])
