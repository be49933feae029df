"""The step graph of the study. Each step depends on one setting only, so a new setting makes no other one stale."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from istp_cli.config.study import parse_grid_name
from istp_cli.errors import ConfigError
from istp_cli.models.metadata import ModelMetadata, find_model
from istp_cli.models.s2u.heads import get_head
from istp_cli.pipeline.experiment import Experiment
from istp_cli.pipeline.hashed_settings import select_hashed_settings
from istp_cli.pipeline.paths import memoize
from istp_cli.pipeline.step import MODEL_FILENAMES, Step, make_file_step, make_model_step
from istp_cli.pipeline.tokenizer_steps import TokenizerSteps
from istp_cli.steps.synthesis.single_speaker import VOICE_METADATA_FILE
from istp_cli.utils.hashing import hash_file_sampled, hash_values

if TYPE_CHECKING:
    from istp_cli.evaluation.scorers.runner import ScorerRunner

# Used in place of a setting's name for the original recordings and their transcripts.
GROUND_TRUTH = "gold"
# A dataset's tables are stored in a setting's subdirectory of the same name, which must not collide with these.
SETTING_SUBDIRECTORIES = ("ulm", "voice", "resynthesis", "continuation")
ASR_SECTIONS = ("generation.asr", "generation.precision")
PROMPT_SECTIONS = tuple(f"study.continuation.{key}" for key in ("prompts", "prompt_seconds", "seconds"))


class StudySetting(TokenizerSteps):
    """One tokenizer of the study: a k-means grid point, or an external tokenizer from `study.tokenizers`.

    Args:
        experiment: The study's experiment.
        name: A grid name such as `N80_K1024`, or the name of an external tokenizer.
    """

    def __init__(self, experiment: Experiment, name: str) -> None:
        for dataset_name, path in experiment.tokenized_sets.items():
            if dataset_name in SETTING_SUBDIRECTORIES:
                raise ConfigError(f"the dataset name {dataset_name} is reserved in a study. Rename {path}.")
        super().__init__(experiment.graph, name, experiment.directory / name)

    @cached_property
    def s2u_step(self) -> Step:
        graph = self.graph
        model_dir = self.directory / "s2u"
        command = graph.format_command("study tokenizers")
        if self.is_imported:
            file_hashes = [hash_file_sampled(self.find_source_dir() / name) for name in MODEL_FILENAMES]
            return make_model_step(model_dir, command, {"model": file_hashes})
        subset_dir = graph.config.data.kmeans_train
        settings = select_hashed_settings(graph.config, get_head("s2u-kmeans").config_sections)
        settings["subset"] = subset_dir and hash_file_sampled(Path(subset_dir) / "utt2spk")
        return make_model_step(model_dir, command, settings, [graph.get_features_step(graph.paths.train_set)])

    @property
    def is_imported(self) -> bool:
        return parse_grid_name(self.name) is None

    @property
    def is_frame_aligned(self) -> bool:
        return not self.is_imported or ModelMetadata.load(self.find_source_dir()).head.is_frame_aligned

    def find_source_dir(self) -> Path:
        """Return the directory from which an external tokenizer's S2U model is copied."""
        return find_model(Path(self.graph.config.study.external_tokenizers[self.name]), "s2u")


class Study:
    """The datasets, settings and steps of the study in `experiment`.

    Attributes:
        config: The `study` section of the config.
        valid_set: The dataset whose prompts select the sampling temperature.
        test_set: The dataset whose continuations are reported.
        voice_test_set: The single-speaker dataset that is resynthesized.
        scored_sets: The datasets on which bitrate and content are scored.
    """

    def __init__(self, experiment: Experiment) -> None:
        if not (experiment.voice_sets and experiment.valid_sets and experiment.test_sets):
            raise ConfigError(
                f"{experiment.directory} is not a study: data.voice, data.valid and data.test must all be set.\n"
                "Create one with egs/ljspeech_gslm/run.sh, or select it with --exp-dir."
            )
        self.experiment = experiment
        self.config = experiment.config.study
        self.valid_set = experiment.valid_sets[0]
        self.test_set = experiment.test_sets[0]
        self.voice_test_set = experiment.voice_sets[2]
        self.scored_sets = [*experiment.test_sets, self.voice_test_set]

    @cached_property
    def scorers(self) -> "ScorerRunner":
        """The ASR and MOS models that score synthesized speech."""
        from istp_cli.evaluation.scorers.runner import ScorerRunner

        return ScorerRunner(self.experiment.config.generation)

    @memoize
    def get_setting(self, name: str) -> StudySetting:
        """Return the directory and the tokenizer steps of the setting `name`."""
        return StudySetting(self.experiment, name)

    def get_setting_dir(self, name: str) -> Path:
        """Return the directory of the setting `name`."""
        return self.get_setting(name).directory

    def get_transcripts(self, dataset_name: str) -> dict[str, str]:
        """Return the transcripts of `dataset_name` by key, or raise ConfigError if it has none."""
        transcripts = self.experiment.load_data_dir(dataset_name).text
        if transcripts is None:
            data_dir = self.experiment.data_dirs[dataset_name]
            raise ConfigError(f"{data_dir} has no text table, which scoring needs as its reference. Add that table.")
        return transcripts

    def get_unit_scores_step(self, name: str) -> Step:
        """Return the step that scores the bitrate and content of the setting `name`."""
        probe_train_sets = [self.experiment.train_set] if name in self.config.evaluated_names else []
        inputs = []
        for dataset_name in probe_train_sets + self.scored_sets:
            inputs.append(self.get_setting(name).get_dedup_step(dataset_name))
            inputs.append(self.experiment.graph.get_phones_step(dataset_name))
        sections = ("eval.seed", "eval.probe_hours", "eval.content.")
        return self._make_json_step(f"{name}/units.json", "units", sections, inputs)

    def get_tts_step(self, name: str) -> Step:
        """Return the step that writes the single-speaker unit-to-speech model of the setting `name`."""
        config = self.config.voice
        setting = self.get_setting(name)
        path = f"{name}/voice/{VOICE_METADATA_FILE}"
        if config.kind == "u2s":
            return self._make_json_step(path, "voices", (), [setting.u2s_step])
        inputs = [setting.get_dedup_step(dataset_name) for dataset_name in self.experiment.u2s_sets]
        config_hash = config.espnet_config and hash_file_sampled(Path(config.espnet_config))
        return self._make_json_step(path, "voices", ("study.voice.kind",), inputs, espnet_config=config_hash)

    def get_resynthesis_step(self, name: str) -> Step:
        """Return the step that resynthesizes and scores `voice_test_set` for `name`, a setting or GROUND_TRUTH."""
        path = f"{name}/resynthesis.json"
        sections = (*ASR_SECTIONS, "generation.mos", "study.voice.utterances")
        dataset_settings = self._get_dataset_settings(self.voice_test_set)
        if name == GROUND_TRUTH:
            return self._make_json_step(path, "resynthesize", sections, [], **dataset_settings)
        inputs = [self.get_tts_step(name), self.get_setting(name).get_dedup_step(self.voice_test_set)]
        return self._make_json_step(path, "resynthesize", sections + self._tts_sections, inputs, **dataset_settings)

    def get_ulm_step(self, name: str) -> Step:
        """Return the step that trains the unit language model of the setting `name`."""
        experiment = self.experiment
        setting = self.get_setting(name)
        inputs = [*map(setting.get_dedup_step, experiment.training_sets + experiment.test_sets)]
        settings, stored_settings = experiment.graph.get_section_settings(("seed", "ulm."))
        command = experiment.graph.format_command("train-ulm")
        return make_model_step(setting.directory / "ulm", command, settings, inputs, stored_settings)

    def get_continuation_step(self, name: str, dataset_name: str, temperature: float = 0) -> Step:
        """Return the step that continues, synthesizes and scores a dataset's prompts.

        Args:
            name: A setting, or GROUND_TRUTH to score the transcripts of the prompts' utterances.
            dataset_name: The dataset that supplies the prompts.
            temperature: The sampling temperature. GROUND_TRUTH ignores it.
        """
        sections = (*PROMPT_SECTIONS, "generation.seed", "study.continuation.text_model")
        dataset_settings = self._get_dataset_settings(dataset_name)
        if name == GROUND_TRUTH:
            return self._make_json_step(f"{name}/{dataset_name}.json", "continue", sections, [], **dataset_settings)
        path = f"{name}/continuation/{dataset_name}_T{temperature:g}.json"
        inputs = [self.get_ulm_step(name), self.get_tts_step(name)]
        sections += ASR_SECTIONS + self._tts_sections
        return self._make_json_step(path, "continue", sections, inputs, **dataset_settings)

    def get_judge_step(self, continuation_steps: Sequence[Step]) -> Step:
        """Return the step in which the LLM judge compares the outputs of `continuation_steps` pairwise."""
        sections = tuple(f"study.judge.{key}" for key in ("model", "url", "pairs"))
        return self._make_json_step("judge/verdicts.json", "judge", sections, continuation_steps)

    @property
    def _tts_sections(self) -> tuple[str, ...]:
        return "generation.seed", "synthesis." if self.config.voice.kind == "u2s" else "study.voice.vocoder"

    def _get_dataset_settings(self, dataset_name: str) -> dict[str, Any]:
        text_hash = hash_values(self.get_transcripts(dataset_name))
        return {"text": text_hash, **self.experiment.get_audio_settings(dataset_name)}

    def _make_json_step(
        self, relative_path: str, command: str, sections: tuple[str, ...], inputs: Sequence[Step], **extra_settings: Any
    ) -> Step:
        graph = self.experiment.graph
        settings, stored_settings = graph.get_section_settings(sections)
        return make_file_step(
            self.experiment.directory / relative_path,
            graph.format_command(f"study {command}"),
            settings | extra_settings,
            inputs,
            stored_settings | extra_settings,
        )
