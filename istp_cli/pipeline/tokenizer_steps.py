"""One tokenizer's directory and the steps that run on its units."""

from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from istp_cli.errors import StepError
from istp_cli.pipeline.hashed_settings import select_hashed_settings
from istp_cli.pipeline.paths import memoize
from istp_cli.pipeline.step import Step, make_file_step, make_table_step

if TYPE_CHECKING:
    from istp_cli.pipeline.graph import StepGraph


class TokenizerSteps(ABC):
    """One tokenizer's directory, with the steps that extract, deduplicate, align and resynthesize its units.

    Args:
        graph: The experiment's step graph.
        name: The value of `--round` that selects this tokenizer.
        directory: The directory of its models and unit tables.
        round_index: Its round, or None if it was not trained in the experiment's loop and so has no T2U.
    """

    def __init__(self, graph: "StepGraph", name: str, directory: Path, round_index: int | None = None) -> None:
        self.graph = graph
        self.name = name
        self.directory = directory
        self.round_index = round_index

    @property
    @abstractmethod
    def s2u_step(self) -> Step:
        """The step that writes the tokenizer to `directory`/s2u."""

    @property
    @abstractmethod
    def is_imported(self) -> bool:
        """Whether the tokenizer was trained in another experiment, possibly on another encoder."""

    @property
    @abstractmethod
    def is_frame_aligned(self) -> bool:
        """Whether each unit labels its own frame, as with FSQ and k-means. CTC may emit a unit early or late."""

    @property
    def encoder_overrides(self) -> list[str]:
        """Overrides that load the encoder from its configured location, which may have changed since training."""
        return [] if self.is_imported else [f"encoder.name={self.graph.config.encoder.name}"]

    @memoize
    def get_units_step(self, dataset_name: str) -> Step:
        """Return the step that writes the frame-level units of `dataset_name`."""
        inputs = [self.s2u_step, self.graph.get_features_step(dataset_name)]
        return make_table_step(self.directory / dataset_name / "units", self._format_command("extract"), {}, inputs)

    @memoize
    def get_dedup_step(self, dataset_name: str) -> Step:
        """Return the step that writes the deduplicated units of `dataset_name`."""
        inputs = [self.get_units_step(dataset_name)]
        return make_table_step(self.directory / dataset_name / "dedup", self._format_command("dedup"), {}, inputs)

    def get_u2s_units_step(self, dataset_name: str, from_text: bool) -> Step:
        """Return the step that writes the de-tokenizer's input for `dataset_name`: with `from_text`, T2U units."""
        if not from_text:
            return self.get_units_step(dataset_name)
        assert self.round_index is not None, f"{self.name} has no T2U"
        return self.graph.get_pseudo_labels_step(self.round_index, dataset_name)

    def needs_aligner(self, from_text: bool) -> bool:
        """Return whether the durations of the S2U units, or with `from_text` the T2U units, need forced alignment."""
        return from_text or not self.is_frame_aligned

    @cached_property
    def aligner_step(self) -> Step:
        """The step that trains the forced aligner: on T2U units if only those need it, otherwise on S2U units."""
        train_set = self.graph.paths.u2s_sets[0]
        inputs = [self.graph.get_mels_step(train_set), self.get_u2s_units_step(train_set, self.is_frame_aligned)]
        settings = select_hashed_settings(self.graph.config, ("seed", "u2s.train.max_seconds"))
        path = self.directory / "u2s" / "aligner.safetensors"
        return make_file_step(path, self._format_command("align"), settings, inputs)

    @memoize
    def get_unit_durations_step(self, dataset_name: str, from_text: bool) -> Step:
        """Return the step that writes the durations of the units of `get_u2s_units_step(dataset_name, from_text)`."""
        inputs = [self.graph.get_mels_step(dataset_name), self.get_u2s_units_step(dataset_name, from_text)]
        if self.needs_aligner(from_text):
            inputs.append(self.aligner_step)
        settings = select_hashed_settings(self.graph.config, ("u2s.train.max_seconds",))
        table = self.directory / dataset_name / ("pseudo_timing" if from_text else "dedup_timing")
        return make_table_step(table, self._format_command("align"), settings, inputs)

    @cached_property
    def u2s_step(self) -> Step:
        """The step that trains the de-tokenizer."""
        paths = self.graph.paths
        uses_durations = self.graph.config.u2s.upsampling == "durations"
        get_input_step = self.get_unit_durations_step if uses_durations else self.get_u2s_units_step
        inputs = [self.graph.get_mels_step(name) for name in paths.u2s_sets]
        inputs += [get_input_step(name, flag) for name in paths.u2s_sets for flag in paths.u2s_from_text_flags]
        command = self._format_command("train-u2s")
        return self.graph.make_training_step(
            self.directory / "u2s", command, ("seed", "u2s."), inputs, paths.u2s_sets[0]
        )

    def require_u2s(self) -> None:
        """Raise StepError unless the de-tokenizer is trained and up to date."""
        # `train-u2s` also computes missing mel frames and durations, so the error names it and not their commands.
        if not self.u2s_step.load_record():
            raise StepError(f"round {self.name} has no de-tokenizer yet.\nMake it with: {self.u2s_step.command}")
        self.u2s_step.require_up_to_date()

    def _format_command(self, command: str) -> str:
        return self.graph.format_command(f"{command} --round {self.name}")


class RoundSteps(TokenizerSteps):
    """The tokenizer of round `round_index` of the experiment that `graph` describes."""

    round_index: int

    def __init__(self, graph: "StepGraph", round_index: int) -> None:
        super().__init__(graph, str(round_index), graph.paths.get_round_dir(round_index), round_index)

    @property
    def s2u_step(self) -> Step:
        return self.graph.get_s2u_step(self.round_index)

    @property
    def is_imported(self) -> bool:
        return self.round_index == 0 and bool(self.graph.config.init_model)

    @property
    def is_frame_aligned(self) -> bool:
        return self.round_index == 0 and not self.is_imported
