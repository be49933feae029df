"""Types of the results documents: results.json and the `--json` output of the evaluation commands.

The keys are a released format. A key that release 0.4.0 did not write is `NotRequired`, so that its files still open.
The reports import this module, so it must not import torch.
"""

from typing import Any, Literal, NotRequired, TypedDict

from istp_cli.metrics.bootstrap import PairedTest

FORMAT_VERSION = 1

# The lower and upper bounds of a 95% confidence interval.
Interval = list[float]
# The output of `Scores.to_dict`: a value (None if it is undefined) for each metric key, and under "intervals"
# an `Interval` for each metric key. The metric registry decides the keys, so this cannot be a TypedDict.
MetricValues = dict[str, Any]
# The `model_dump` of a config section.
ConfigDump = dict[str, Any]

SetRole = Literal["train", "valid", "test"]
SystemRole = Literal["round", "control", "compared", "probe reference"]


class AudioClip(TypedDict):
    """An audio file in a report. `file` is relative to the experiment if inside it; `heard` is its ASR hypothesis."""

    name: str
    file: str
    heard: NotRequired[str]


class AudioExample(TypedDict):
    """One text, and each system's audio for it."""

    text: str
    clips: list[AudioClip]


# Generated speech: stage 9 and `istp eval generation`.


class ExclusionCount(TypedDict):
    """The number of utterances excluded from training, for one reason, language and duration range."""

    reason: str
    language: str
    duration: str
    count: int


class TrainingStats(TypedDict):
    """What a training step recorded. `fingerprint` is that step's, and ties the scores to the trained model."""

    utterances: int
    left_out: int
    left_out_by: list[ExclusionCount]
    steps: int
    valid_loss: float | None
    seconds: float
    fingerprint: NotRequired[str]


class U2SStats(TrainingStats):
    """The training statistics of one round's U2S model."""

    round: int
    upsampling: str


class ListResults(TypedDict):
    """The scores on one language of one Seed-TTS list. Only a list sampled from the test sets has the optional keys."""

    name: str
    language: str
    pairs: int
    asr: str
    systems: dict[str, MetricValues]
    paired_tests: list[PairedTest]
    examples: list[AudioExample]
    speakers: NotRequired[int]
    same_speaker: NotRequired[int]
    sets: NotRequired[list[str]]
    synthetic: NotRequired[bool]


class GenerationResults(TypedDict):
    """The scores of an experiment's TTS and voice conversion."""

    rounds: list[int]
    models: list[U2SStats]
    trained_on: str
    synthetic: bool
    synthesis: ConfigDump
    speaker_scorer: str
    mos_scorer: str
    lists: list[ListResults]


class AudioDirectoryResults(TypedDict):
    """The output of `istp eval generation META_LST WAV_DIR`. Each language also names its ASR model under "asr"."""

    speaker_scorer: str
    mos_scorer: str
    languages: dict[str, MetricValues]


# Tokenizers: stage 6 and `istp compare`.


class ProbeSplitStats(TypedDict):
    """The train/test split of the content and prosody probes."""

    train_set: str
    train_hours: float
    train_speakers: int
    test_utterances: int
    test_speakers: int
    speakers_in_both: int
    aligned_utterances: int


class SpeakerProbeStats(TypedDict):
    """The speaker probe's split. `chance` is in percent; `control_passed` is None with too few speakers to tell."""

    speakers: int
    in_other_chapters: int
    test_utterances: int
    chance: float
    control_passed: bool | None


class ProbeStats(TypedDict, total=False):
    """How the probes were run on one corpus. `speaker_probe` is None with fewer than two usable speakers."""

    probes: ProbeSplitStats
    speaker_probe: SpeakerProbeStats | None
    reference_alignments: int


class CorpusStats(ProbeStats):
    """One language of one set. The training set has no `paired_tests` or `not_in_common`."""

    utterances: int
    hours: float
    speakers: int
    paired_tests: NotRequired[list[PairedTest]]
    not_in_common: NotRequired[int]
    """The number of utterances that were not scored because a compared table lacks them."""
    speakers_in_training: NotRequired[int]


class SetStats(TypedDict):
    """One train, validation or test set."""

    role: SetRole
    synthetic: bool
    languages: dict[str, CorpusStats]


class SystemResults(TypedDict):
    """One tokenizer. The speaker probe's two references have only `role` and `scores`."""

    role: SystemRole
    scores: dict[str, dict[str, MetricValues]]
    """By set name, then by language."""
    description: NotRequired[str]
    live_units: NotRequired[int]
    usage: NotRequired[list[list[float]]]
    """Codebook usage: `[frequency rank, percentage of all units]` at log-spaced ranks."""


class UnitExample(TypedDict):
    """One sentence read by several speakers. `units` holds, by tokenizer, one deduplicated sequence per speaker."""

    set: str
    text: str
    speakers: list[str]
    units: dict[str, list[list[int]]]


class ResourceUsage(TypedDict):
    """The total wall time and the peak memory of some steps."""

    seconds: float
    memory_gib: float


class ModelStats(TrainingStats):
    """The training statistics of one round's S2U or T2U model. Only the T2U has a `kind`."""

    memory_gib: float
    kind: NotRequired[str]


class RoundResults(ResourceUsage):
    """One round. Without a validation set it has no `validation` (by language) or `verdict` (the selection reason)."""

    round: int
    live_units: int
    scores: dict[str, dict[str, MetricValues]]
    s2u: ModelStats
    t2u: ModelStats
    validation: NotRequired[dict[str, MetricValues]]
    verdict: NotRequired[str]


class TokenizerResults(TypedDict):
    """The results.json of stage 6 and of `istp compare`. The latter has empty `rounds` and no key after `tones`."""

    format_version: int
    experiment: str
    encoder: ConfigDump
    sets: dict[str, SetStats]
    reference: str
    tokenizers: dict[str, SystemResults]
    example: UnitExample | None
    rounds: list[RoundResults]
    tones: NotRequired[bool]
    init_model: NotRequired[str | None]
    max_content_per: NotRequired[float]
    preparation: NotRequired[ResourceUsage]
    augmented_hours: NotRequired[float]
    best_round: NotRequired[int | None]
    stopped_early: NotRequired[bool]
    generation: NotRequired[GenerationResults]


# The GSLM study, and the commands that it shares.


class ResynthesisResults(TypedDict):
    """The scores of resynthesized speech. `heard` holds the ASR hypotheses; ground truth has no MCD or F0 error."""

    wer: float
    mos: float
    mcd: NotRequired[float | None]
    log_f0_rmse: NotRequired[float | None]
    intervals: dict[str, Interval]
    utterances: int
    heard: dict[str, str]


class TranscriptScores(TypedDict):
    """One continuation's normalized transcript and its scores."""

    text: str
    perplexity: float | None
    vert: float


class ContinuationResults(TypedDict):
    """The scores of continuations. `each` is by utterance key; the entries of a temperature `sweep` omit it."""

    utterances: int
    perplexity: float | None
    vert: float | None
    self_bleu2: float | None
    auto_bleu2: float | None
    intervals: dict[str, Interval]
    text_model: str
    each: NotRequired[dict[str, TranscriptScores]]
    temperature: NotRequired[float]
    passed_gate: NotRequired[bool]
    sweep: NotRequired[list["ContinuationResults"]]


class JudgePairResults(TypedDict):
    """The LLM judge on two systems. `score` runs from 1 (`first` wins) to -1; `orders_agree` is in percent."""

    first: str
    second: str
    score: float | None
    orders_agree: float | None
    intervals: dict[str, Interval]
    unreadable: int


class JudgeSystemResults(TypedDict):
    """One system's mean judge score against all others: overall, and in `each` by utterance key."""

    judge: float | None
    intervals: dict[str, Interval]
    each: dict[str, float]


class JudgeSummary(TypedDict):
    """The LLM judge's scores for every pair of systems."""

    model: str
    prompts: int
    pairs: list[JudgePairResults]


class JudgeResults(JudgeSummary):
    """The LLM judge's scores by pair and by system."""

    systems: dict[str, JudgeSystemResults]


class UnitLMResults(TypedDict):
    """A unit language model's scores on the test set, which has `units` units."""

    perplexity: float
    bigram_perplexity: float
    units: int
    bits_per_second: float


class GroundTruthResults(TypedDict, total=False):
    """The scores of the real recordings and transcripts. A stage that is skipped or stale is absent or None."""

    resynthesis: ResynthesisResults | None
    continuation: ContinuationResults | None


class SettingResults(TypedDict):
    """One setting of the study. `width_ms` is None for an external tokenizer; `units` is by set name."""

    width_ms: int | None
    clusters: int
    in_grid: bool
    units: dict[str, MetricValues]
    ulm: NotRequired[UnitLMResults]
    resynthesis: NotRequired[ResynthesisResults | None]
    continuation: NotRequired[ContinuationResults]
    judge: NotRequired[JudgeSystemResults | None]


class StudySetStats(TypedDict):
    """One set of the study."""

    hours: float
    synthetic: bool


class StudyResults(TypedDict):
    """The results.json of the GSLM study."""

    format_version: int
    experiment: str
    encoder: ConfigDump
    config: ConfigDump
    scorers: dict[str, str]
    """The model names under "asr" and "mos"."""
    sets: dict[str, StudySetStats]
    roles: dict[str, str]
    """The set names under "train", "test", "voice" and "voice_test"."""
    settings: dict[str, SettingResults]
    gold: GroundTruthResults
    judge: JudgeSummary | None
    examples: dict[str, list[AudioExample]]
    """Under "Resynthesis" and "Continuation"."""
