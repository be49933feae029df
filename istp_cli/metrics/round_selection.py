"""Selection of the best round from each round's validation scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from istp_cli.config import GuardsConfig

# By language: `wer`, `content_per`, `bitrate`, and `phone_bitrate`, which is the bitrate of the transcripts' phones.
ValidationScores = Mapping[str, Mapping[str, Any]]
# Transcribed training speech per language below which a tokenizer trained from scratch may fail the content limit.
MIN_TRAINING_HOURS = 0.5


@dataclass(frozen=True)
class RoundSelection:
    """The result of `select_best_round`."""

    best_round: int | None
    """None if no round passes validation."""
    reasons: list[str]
    """For each round, why it was or was not selected."""
    last_round_improved: bool
    """Whether the last round is eligible, and lowers the agreement WER by more than `guards.min_gain` percent."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under the keys of `istp best-round --json`."""
        return {"best": self.best_round, "reasons": self.reasons, "last_helped": self.last_round_improved}


def select_best_round(rounds: Sequence[ValidationScores], guards: GuardsConfig) -> RoundSelection:
    """Select the round with the lowest agreement WER among the `rounds` that pass all `guards`."""
    violations = [_describe_violations(validation, rounds[0], guards) for validation in rounds]
    eligible_wers = {
        index: _compute_mean_wer(validation) for index, validation in enumerate(rounds) if not violations[index]
    }
    best_round = min(eligible_wers, key=eligible_wers.__getitem__, default=None)
    reasons = [violation or f"agreement WER is not lower than round {best_round}'s" for violation in violations]
    if best_round is not None:
        reasons[best_round] = "selected: the lowest agreement WER of the eligible rounds"
    last_round = len(rounds) - 1
    previous_wer = min((wer for index, wer in eligible_wers.items() if index < last_round), default=float("inf"))
    wer_threshold = previous_wer * (1 - guards.min_gain / 100)
    has_improved = last_round in eligible_wers and eligible_wers[last_round] < wer_threshold
    return RoundSelection(best_round, reasons, has_improved)


def find_content_violations(validation: ValidationScores, guards: GuardsConfig) -> dict[str, float]:
    """Return the content PER of each language in `validation` that exceeds `guards.max_content_per`."""
    return {
        language: scores["content_per"]
        for language, scores in validation.items()
        if scores["content_per"] is not None and scores["content_per"] > guards.max_content_per
    }


def describe_content_violations(validation: ValidationScores, guards: GuardsConfig) -> str | None:
    """Describe the result of `find_content_violations(validation, guards)`, or return None if it is empty."""
    if not (violations := find_content_violations(validation, guards)):
        return None
    values = " and ".join(f"{per:.1f} in {language}" for language, per in violations.items())
    return f"content PER is {values}, above guards.max_content_per={guards.max_content_per:g}"


def _describe_violations(validation: ValidationScores, initial: ValidationScores, guards: GuardsConfig) -> str:
    """Describe the guards that a round violates, or return "". `initial` is round 0."""
    descriptions = [_describe_degradation(validation, initial, guards), describe_content_violations(validation, guards)]
    return "; ".join(filter(None, descriptions))


def _describe_degradation(validation: ValidationScores, initial: ValidationScores, guards: GuardsConfig) -> str | None:
    for language, scores in validation.items():
        bitrate = scores["bitrate"] or 0
        phone_bitrate = scores["phone_bitrate"] or 0
        if bitrate < guards.min_bitrate_share * phone_bitrate:
            return (
                f"collapsed in {language}: the bitrate is {bitrate:.1f} bit/s, below "
                f"guards.min_bitrate_share={guards.min_bitrate_share:g} times the phones' {phone_bitrate:.1f}"
            )
        per = scores["content_per"]
        initial_per = initial[language]["content_per"]
        if None not in (per, initial_per) and per > initial_per + guards.max_content_loss:
            return (
                f"lost content in {language}: content PER is {per:.1f}, more than "
                f"guards.max_content_loss={guards.max_content_loss:g} above round 0's {initial_per:.1f}"
            )
    return None


def _compute_mean_wer(validation: ValidationScores) -> float:
    return fmean([scores["wer"] for scores in validation.values() if scores["wer"] is not None] or [100])
