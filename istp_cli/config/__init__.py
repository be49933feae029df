"""The typed configuration. YAML files and `key=value` overrides are applied on top of these defaults."""

from pydantic import NonNegativeInt

from istp_cli.config.base import FRAME_MS, MAX_UNITS, AudioConfig, ConfigSection, DataConfig, NetworkConfig, TrainConfig
from istp_cli.config.study import JudgeConfig, SingleSpeakerTTSConfig, StudyConfig, UlmConfig
from istp_cli.config.synthesis import FlowConfig, GenerationConfig, MelConfig, SynthesisConfig, U2SConfig
from istp_cli.config.tokenizers import (
    AugmentConfig,
    BartConfig,
    CtcT2UConfig,
    DecodeConfig,
    EncoderConfig,
    EvalConfig,
    FsqConfig,
    GuardsConfig,
    KMeansConfig,
    LoopConfig,
    ProbeConfig,
    ProsodyConfig,
    S2UConfig,
    S2UNetworkConfig,
    SpectralAugmentConfig,
    T2UConfig,
    TextConfig,
)

__all__ = [
    "FRAME_MS",
    "MAX_UNITS",
    "AudioConfig",
    "AugmentConfig",
    "BartConfig",
    "Config",
    "ConfigSection",
    "CtcT2UConfig",
    "DataConfig",
    "DecodeConfig",
    "EncoderConfig",
    "EvalConfig",
    "FlowConfig",
    "FsqConfig",
    "GenerationConfig",
    "GuardsConfig",
    "JudgeConfig",
    "KMeansConfig",
    "LoopConfig",
    "MelConfig",
    "NetworkConfig",
    "ProbeConfig",
    "ProsodyConfig",
    "S2UConfig",
    "S2UNetworkConfig",
    "SingleSpeakerTTSConfig",
    "SpectralAugmentConfig",
    "StudyConfig",
    "SynthesisConfig",
    "T2UConfig",
    "TextConfig",
    "TrainConfig",
    "U2SConfig",
    "UlmConfig",
]  # fmt: skip


class Config(ConfigSection):
    """The root of the configuration. docs/configuration.md describes every key."""

    seed: NonNegativeInt = 0
    rounds: NonNegativeInt = 4
    init_model: str | None = None
    data: DataConfig = DataConfig()
    audio: AudioConfig = AudioConfig()
    text: TextConfig = TextConfig()
    encoder: EncoderConfig = EncoderConfig()
    s2u: S2UConfig = S2UConfig()
    fsq: FsqConfig = FsqConfig()
    t2u: T2UConfig = T2UConfig()
    decode: DecodeConfig = DecodeConfig()
    augment: AugmentConfig = AugmentConfig()
    prosody: ProsodyConfig = ProsodyConfig()
    loop: LoopConfig = LoopConfig()
    guards: GuardsConfig = GuardsConfig()
    eval: EvalConfig = EvalConfig()
    kmeans: KMeansConfig = KMeansConfig()
    u2s: U2SConfig = U2SConfig()
    synthesis: SynthesisConfig = SynthesisConfig()
    generation: GenerationConfig = GenerationConfig()
    ulm: UlmConfig = UlmConfig()
    study: StudyConfig = StudyConfig()
