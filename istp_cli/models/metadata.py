"""A stored model's config.json, which holds everything but the weights that is needed to rebuild the model."""

import logging
from collections.abc import Sequence
from pathlib import Path

from pydantic import ConfigDict, Field, ValidationError, field_validator

from istp_cli.config import Config, ConfigSection
from istp_cli.config.loader import RELEASE_0_4_SECTIONS, flatten_mapping, load_config
from istp_cli.errors import ConfigError, ModelError
from istp_cli.files import write_text
from istp_cli.models.manifest import (
    FORMAT_VERSION,
    PACKED_PREFIX,
    download_if_remote,
    make_corrupt_file_error,
    read_versioned_json,
    verify_packed_model,
)
from istp_cli.models.s2u.heads import TOKENIZER_HEADS, TokenizerHead, get_head

logger = logging.getLogger(__name__)
METADATA_FILENAME = "config.json"
WEIGHTS_FILENAME = "model.safetensors"
BPE_FILENAME = "bpe.model"
MODEL_COMPONENTS = ("s2u", "t2u", "u2s", "ulm")
NON_TOKENIZER_KINDS = ("t2u-bart", "t2u-ctc", "u2s", "ulm")
# The pretrained model that `istp pack` may copy beside a component.
PACKED_DEPENDENCIES = {"s2u": "encoder", "u2s": "vocoder"}
# Placeholders for the fingerprints of features and units that another tool wrote.
UNKNOWN_ENCODER = "unknown"
UNKNOWN_TOKENIZER = "unknown"
# Settings that may be overridden after training. A changed encoder name or layer must still match the fingerprint.
RUNTIME_SETTINGS = (
    *("audio.", "decode.", "synthesis.", "encoder.name", "encoder.revision", "encoder.layer", "encoder.precision"),
    *("prosody.long_ratio", "prosody.high_semitones", "prosody.low_semitones"),
)
# Sections that do not affect a trained S2U, T2U or de-tokenizer.
UNRELATED_SETTINGS = ("data.", "generation.", "ulm.", "study.")
# Two lengths (normal, long) times three pitch classes (normal, high, low).
NUM_PROSODY_CLASSES = 6


class ModelMetadata(ConfigSection):
    """The content of a model's config.json. A field with an alias is stored under that alias."""

    model_config = ConfigDict(populate_by_name=True)

    format_version: int = FORMAT_VERSION
    """The format of the weight file beside this metadata."""
    kind: str
    """A key of `TOKENIZER_HEADS`, or one of `NON_TOKENIZER_KINDS`."""
    config: Config
    units_from: str
    """The fingerprint of the tokenizer that defines this model's unit ids."""
    synthetic_speech: bool = False
    encoder_fingerprint: str = ""
    feature_dim: int = 0
    live_units: tuple[int, ...] = ()
    """The unit ids that occurred in training, for a model with one class for each."""
    phones: tuple[str, ...] = ()
    max_input_phones: int = Field(default=0, validation_alias="longest_input", serialization_alias="longest_input")
    """A T2U splits a longer sentence into chunks."""
    lexicon: dict[str, list[str]] = Field(default_factory=dict)
    takes_phone_input: bool = Field(default=False, validation_alias="own_phones", serialization_alias="own_phones")
    """Whether the T2U was trained on a `phones` table instead of text."""
    vocabulary_size: int = Field(default=0, validation_alias="vocabulary", serialization_alias="vocabulary")
    """For a de-tokenizer or a unit LM: the `num_units` of its tokenizer."""
    levels: tuple[int, ...] = ()
    """For a de-tokenizer: the FSQ levels of its tokenizer, if its units are FSQ codes."""

    @field_validator("kind")
    @classmethod
    def _validate_kind(cls, kind: str) -> str:
        if kind not in (known_kinds := (*TOKENIZER_HEADS, *NON_TOKENIZER_KINDS)):
            raise ModelError(f"unknown model kind {kind!r}. This istp supports {', '.join(known_kinds)}. Upgrade istp.")
        return kind

    @property
    def component(self) -> str:
        """One of `MODEL_COMPONENTS`."""
        return self.kind.partition("-")[0]

    @property
    def head(self) -> TokenizerHead:
        """The registry entry of a tokenizer."""
        return get_head(self.kind)

    @property
    def unit_seconds(self) -> float:
        """The frame shift of a tokenizer."""
        return self.head.get_frame_shift_ms(self) / 1000

    @property
    def has_prosody_marks(self) -> bool:
        """Whether this is a tokenizer that adds prosody marks to its units."""
        return self.component == "s2u" and self.head.supports_prosody_marks and self.config.prosody.marks

    @property
    def num_units(self) -> int:
        """The vocabulary size: every unit id is below it."""
        if self.component == "s2u":
            return self.head.get_vocabulary_size(self) * (NUM_PROSODY_CLASSES if self.has_prosody_marks else 1)
        return self.config.fsq.num_units if self.component == "t2u" else self.vocabulary_size

    @property
    def active_units(self) -> list[int]:
        """The sorted unit ids that a tokenizer can emit."""
        # Each prosody class adds a multiple of the base vocabulary size.
        offsets = range(0, self.num_units, self.head.get_vocabulary_size(self))
        return sorted(offset + unit for offset in offsets for unit in self.head.get_active_units(self))

    def save(self, model_dir: Path) -> None:
        """Write config.json in `model_dir`, without the config sections that hold local paths."""
        excluded_fields = {"config": {"data", "audio", "generation", "study"}}
        content = self.model_dump_json(indent=1, by_alias=True, exclude=excluded_fields)
        write_text(model_dir / METADATA_FILENAME, content)

    def check_tokenizer_match(self, model_dir: Path, units_from: str, input_name: object) -> None:
        """Raise `ModelError` if some units come from another tokenizer than this model's training units.

        Args:
            model_dir: This model's directory, for the error message.
            units_from: The fingerprint of the tokenizer that defines the units.
            input_name: The table or model that supplies the units, for the error message.
        """
        if self.units_from not in (units_from, UNKNOWN_TOKENIZER):
            raise ModelError(
                f"tokenizer mismatch: {input_name} has units from tokenizer {units_from}, but {model_dir} was trained "
                f"on units from tokenizer {self.units_from}.\n"
                f"Use the units and the models of one round, or rerun istp train-{self.component}."
            )

    @classmethod
    def load(cls, model_dir: Path) -> "ModelMetadata":
        """Read config.json in `model_dir`, and resolve the names of a packed encoder or vocoder to paths."""
        path = model_dir / METADATA_FILENAME
        content = read_versioned_json(path)
        try:
            for section_name, key, name in (("encoder", "name", "encoder"), ("synthesis", "vocoder", "vocoder")):
                section = content["config"].get(section_name, {})
                if section.get(key) == f"{PACKED_PREFIX}{name}":
                    section[key] = str(model_dir.resolve().parent / name)
            return cls.model_validate(content | {"config": RELEASE_0_4_SECTIONS | content["config"]})
        except (KeyError, TypeError, AttributeError, ValidationError):
            raise make_corrupt_file_error(path) from None
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from None


def load_metadata(model_dir: Path, config_files: Sequence[Path], overrides: Sequence[str]) -> ModelMetadata:
    """Load a model's metadata, and apply settings to its config.

    Args:
        model_dir: The directory of one component.
        config_files: YAML files, applied in order.
        overrides: `KEY=VALUE` settings, applied last.

    Raises:
        ConfigError: A setting differs from the value that the model was trained with.
    """
    metadata = ModelMetadata.load(model_dir)
    if metadata.synthetic_speech:
        logger.info(f"{model_dir} was trained on synthetic speech")
    config = load_config(config_files, overrides, metadata.config)
    trained_values = dict(flatten_mapping(metadata.config.model_dump()))
    for key, value in flatten_mapping(config.model_dump()):
        affects_model = key.startswith("u2s.") == (metadata.component == "u2s")
        is_fixed = affects_model and not key.startswith((*RUNTIME_SETTINGS, *UNRELATED_SETTINGS))
        if is_fixed and value != trained_values[key]:
            raise ConfigError(
                f"{model_dir} was trained with {key}={trained_values[key]}. Retrain it, or drop the setting."
            )
    return metadata.model_copy(update={"config": config})


def find_model(model: Path, component: str) -> Path:
    """Return the directory of one component of a model, after verifying it against any manifest.

    Args:
        model: A bundled or hub name, the directory of any component, or the directory that holds the components.
        component: One of `MODEL_COMPONENTS`.
    """
    model_dir = download_if_remote(model)
    root_dir = model_dir.resolve().parent if model_dir.name in MODEL_COMPONENTS else model_dir
    verify_packed_model(root_dir, (component, PACKED_DEPENDENCIES.get(component, component)))
    for directory in (model_dir / component, model_dir, root_dir / component):
        if (directory / METADATA_FILENAME).is_file() and ModelMetadata.load(directory).component == component:
            return directory
    if component == "u2s" and (model_dir / "s2u").is_dir():
        raise ModelError(f"{model_dir} has no de-tokenizer. Train one with: istp train-u2s --round K")
    if component == "ulm" and (model_dir / "s2u").is_dir():
        raise ModelError(f"{model_dir} has no language model. Train one with: istp train-ulm UNITS {model_dir / 'ulm'}")
    raise ModelError(
        f"{model_dir} holds no {component.upper()} model. "
        "Name a packed model, or a round directory such as exp/demo/round4."
    )
