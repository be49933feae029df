"""The result of `istp validate`, and its text and JSON forms."""

import shlex
from collections import Counter
from dataclasses import asdict, dataclass, field

from istp_cli.kaldi.scan import ValidationProblem

MAX_LISTED_PER_KIND = 20


@dataclass
class ValidationReport:
    """The statistics and the problems of a data directory. The statistics cover usable utterances only.

    Attributes:
        path: The data directory, or another corpus.
        is_read_only: Whether it is a corpus that `--fix` does not apply to.
        sample_rate_counts: The number of recordings at each sample rate.
        problems: The errors that remain after any fix.
        warnings: Utterances that training skips. They do not invalidate the directory, but `--fix` drops them.
        fixed_problems: The errors and warnings that `--fix` resolved.
        dropped_keys: The utterances that `--fix` removed.
        backup_dir: Where `--fix` copied the original tables, or None if it changed nothing.
        notes: Informational messages.
    """

    path: str
    is_read_only: bool = False
    utterance_count: int = 0
    recording_count: int = 0
    speaker_count: int = 0
    duration_hours: float = 0.0
    sample_rate_counts: dict[int, int] = field(default_factory=dict)
    problems: list[ValidationProblem] = field(default_factory=list)
    warnings: list[ValidationProblem] = field(default_factory=list)
    fixed_problems: list[ValidationProblem] = field(default_factory=list)
    dropped_keys: list[str] = field(default_factory=list)
    backup_dir: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def is_valid(self) -> bool:
        """Whether no error remains."""
        return not self.problems

    def to_dict(self) -> dict[str, object]:
        """Return the object that `--json` prints. Its keys are a released interface."""
        return {
            "ok": self.is_valid,
            "path": self.path,
            "utterances": self.utterance_count,
            "recordings": self.recording_count,
            "speakers": self.speaker_count,
            "hours": self.duration_hours,
            "sample_rates": self.sample_rate_counts,
            "problems": list(map(asdict, self.problems)),
            "warnings": list(map(asdict, self.warnings)),
            "fixed": list(map(asdict, self.fixed_problems)),
            "dropped": self.dropped_keys,
            "backup": self.backup_dir,
            "notes": self.notes,
        }

    def format_summary(self) -> str:
        """Return one line of statistics, followed by the notes."""
        statistics = [
            _format_count(self.utterance_count, "usable utterance"),
            _format_count(self.speaker_count, "speaker"),
            f"{self.duration_hours:.2f} hours",
            *(f"{_format_count(count, 'recording')} at {rate} Hz" for rate, count in self.sample_rate_counts.items()),
        ]
        return "\n".join([f"{self.path}: {', '.join(statistics)}", *self.notes])

    def format_findings(self, options: str = "") -> str:
        """Return the fixed and the remaining problems, and the command that fixes the latter.

        Args:
            options: The options to repeat in that command, each followed by a space.
        """
        lines = _format_problems("fixed", self.fixed_problems)
        if self.backup_dir:
            dropped_count = _format_count(len(self.dropped_keys), "utterance")
            lines.append(f"Dropped {dropped_count}. The originals are in {self.backup_dir}")
        lines += _format_problems("warning", self.warnings)
        if any(warning.kind == "unreadable characters" for warning in self.warnings) and "--lexicon " not in options:
            lines.append("If your config's data.lexicon has these words, give it to istp validate with --lexicon FILE.")
        lines += _format_problems("error", self.problems)
        if self.is_read_only and (self.warnings or self.problems):
            command = f"istp prepare {shlex.quote(self.path)} DATA_DIR"
            lines.append(
                f"Fix the entries, or convert the corpus to a data directory and fix that. Start with: {command}"
            )
        elif any(problem.fixable for problem in (*self.warnings, *self.problems)):
            command = f"istp validate --fix {options}{shlex.quote(self.path)}"
            lines.append(f"Fix the entries, or drop them with: {command}")
        return "\n".join(lines)


def _format_problems(label: str, problems: list[ValidationProblem]) -> list[str]:
    lines = []
    for kind, problem_count in Counter(problem.kind for problem in problems).items():
        listed_problems = [problem for problem in problems if problem.kind == kind][:MAX_LISTED_PER_KIND]
        lines.append(f"{label}: {kind} ({problem_count})")
        lines += ["  " + problem.message.replace("\n", " ") for problem in listed_problems]
        if problem_count > len(listed_problems):
            lines.append(f"  and {problem_count - len(listed_problems)} more, which --json lists")
    return lines


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
