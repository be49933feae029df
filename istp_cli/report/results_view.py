"""Lookups in a tokenizer results document."""

from collections.abc import Iterable
from dataclasses import dataclass

from istp_cli.evaluation.result_types import CorpusStats, MetricValues, TokenizerResults
from istp_cli.metrics.bootstrap import PairedDifference, PairedTest
from istp_cli.metrics.registry import NOT_MEASURABLE, MetricSpec, get_metric
from istp_cli.report.elements import Cell, make_metric_cell

SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class SetResults:
    """The results on one language of one set."""

    results: TokenizerResults
    name: str
    language: str

    @property
    def title(self) -> str:
        return f"{self.name}, {self.language}"

    @property
    def role(self) -> str:
        return self.results["sets"][self.name]["role"]

    @property
    def is_synthetic(self) -> bool:
        return self.results["sets"][self.name]["synthetic"]

    @property
    def stats(self) -> CorpusStats:
        return self.results["sets"][self.name]["languages"][self.language]

    def get_scores(self, tokenizer: str) -> MetricValues:
        """Return the scores of `tokenizer`, which are empty if it was not scored on this set."""
        if tokenizer not in self.results["tokenizers"]:
            return {}
        return self.results["tokenizers"][tokenizer].get("scores", {}).get(self.name, {}).get(self.language, {})

    def list_tokenizers_with(self, *keys: str) -> list[str]:
        """Return the tokenizers that have a value for any of the metrics `keys`."""
        return [
            tokenizer
            for tokenizer in self.results["tokenizers"]
            if any(self.get_scores(tokenizer).get(key) is not None for key in keys)
        ]

    def find_difference(self, tokenizer: str, reference: str, key: str) -> PairedDifference | None:
        """Return the paired test of `tokenizer` minus `reference` on the metric `key`, if there is one."""
        return find_paired_difference(self.stats["paired_tests"], tokenizer, reference, key)

    def make_cell(self, tokenizer: str, key: str, reference: str) -> Cell:
        """Return the cell of `tokenizer`'s value for the metric `key`, tested against the tokenizer `reference`."""
        scores = self.get_scores(tokenizer)
        if key in scores and scores[key] is None:
            return Cell(NOT_MEASURABLE)
        metric = get_metric(key)
        difference = self.find_difference(tokenizer, reference, key)
        return make_metric_cell(metric, scores, get_significance_sign(difference, metric))


def find_paired_difference(
    paired_tests: Iterable[PairedTest], system: str, reference: str, key: str
) -> PairedDifference | None:
    """Return the one of `paired_tests` that compares two systems, with the sign of `system` minus `reference`.

    Args:
        paired_tests: The stored tests, each in either order.
        system: The minuend.
        reference: The subtrahend.
        key: The metric's key.
    """
    for test in paired_tests:
        if test["figure"] == key and {test["first"], test["second"]} == {system, reference}:
            sign = 1 if test["first"] == system else -1
            interval = sorted(sign * bound for bound in test["interval"])
            return {"difference": sign * test["difference"], "interval": interval, "p": test["p"]}
    return None


def get_significance_sign(test: PairedDifference | None, metric: MetricSpec) -> int:
    """Return 1 if `test` shows a significant improvement in `metric`, -1 for a degradation, and otherwise 0."""
    if test is None or test["p"] >= SIGNIFICANCE_LEVEL:
        return 0
    return metric.direction * (1 if test["difference"] > 0 else -1)


def list_set_results(results: TokenizerResults, role: str) -> list[SetResults]:
    """Return a view of `results` for each language of each set whose role is `role`."""
    return [
        SetResults(results, name, language)
        for name, set_stats in results["sets"].items()
        if set_stats["role"] == role
        for language in set_stats["languages"]
    ]


def list_primary_sets(results: TokenizerResults) -> list[SetResults]:
    """Return the test sets of `results`, or its validation sets if it has no test set."""
    return list_set_results(results, "test") or list_set_results(results, "valid")
