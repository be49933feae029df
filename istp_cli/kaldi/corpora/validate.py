"""`istp validate` for a corpus in another format than Kaldi's. Such a corpus is never modified."""

from collections.abc import Callable

from istp_cli.kaldi.corpora.corpus import CorpusReader
from istp_cli.kaldi.corpora.labels import load_labeled_entries
from istp_cli.kaldi.scan import ValidationProblem
from istp_cli.kaldi.validate import add_statistics, check_audio, check_characters
from istp_cli.kaldi.validation_report import ValidationReport


def validate_corpus(
    corpus: CorpusReader, decode: bool = False, find_unreadable_characters: Callable[[str], str] | None = None
) -> ValidationReport:
    """Check the entries and the audio of a corpus.

    Args:
        corpus: The corpus.
        decode: Decode every sample, even of a corpus longer than `MAX_AUTO_DECODE_HOURS`.
        find_unreadable_characters: Returns the characters of a transcript that the text front end cannot read.
    """
    report = ValidationReport(corpus.name, is_read_only=True)
    entries = []
    for entry in load_labeled_entries(corpus):
        if entry.record.error:
            message = str(entry.make_error()).rpartition("\n")[0]
            report.problems.append(ValidationProblem("bad entry", entry.utterance.key, message))
        else:
            entries.append(entry)
    durations, probe_results = check_audio([utterance for utterance, _ in entries], decode, report)
    records = {utterance.key: record for utterance, record in entries if utterance.key in durations}
    transcripts = {key: record.text for key, record in records.items() if record.text}
    if not transcripts:
        report.notes.append("There are no transcripts, so the corpus supports extraction only, not training.")
    else:
        report.warnings = [
            ValidationProblem("no transcript", key, f"{record.origin}: {key} has no transcript.")
            for key, record in records.items()
            if not record.text
        ]
    if find_unreadable_characters:
        report.warnings += check_characters(transcripts, lambda key: records[key].origin, find_unreadable_characters)
    utt2spk = {key: record.speaker for key, record in records.items() if record.speaker}
    if not utt2spk:
        report.notes.append("There are no speaker labels, so each utterance counts as a separate speaker.")
    usable_utterances = [utterance for utterance, _ in entries if utterance.key in durations]
    add_statistics(usable_utterances, utt2spk, durations, probe_results, report)
    return report
