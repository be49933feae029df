"""Scores synthesized speech: TTS and voice conversion on a Seed-TTS list, and resynthesis of a corpus."""

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from istp_cli.audio.mcd import MCEP_PARAMETERS, compute_log_f0_rmse, compute_mcd, import_analysis_libraries
from istp_cli.errors import ModelError, TextError
from istp_cli.evaluation.result_types import ResynthesisResults
from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.decoding.recording import probe_audio
from istp_cli.kaldi.meta_list import MetaListEntry
from istp_cli.kaldi.utterance import Utterance
from istp_cli.metrics.bootstrap import Scores, assign_bootstrap_clusters
from istp_cli.metrics.generation import (
    UtteranceScores,
    compute_corpus_error_rates,
    compute_cosine_similarity,
    compute_mean_scores,
    compute_speaking_rate_scores,
    compute_speech_scores,
    compute_transcript_error_rate,
)
from istp_cli.progress import Progress
from istp_cli.text.frontend import Frontend
from istp_cli.text.markup import strip_markup
from istp_cli.text.scoring import get_scoring_language

if TYPE_CHECKING:
    from istp_cli.evaluation.scorers.runner import AudioScores, ScorerRunner

logger = logging.getLogger(__name__)

# The output of `ScorerRunner.score_audio`, by the name of the list entry.
AudioScoreTable = Mapping[str, "AudioScores"]


class SynthesisScorer:
    """Scores systems on the entries of a Seed-TTS list in one language.

    Args:
        entries: The list's entries in `language`.
        language: "zh" scores characters, and any other value words.
        references: The scorers' outputs on the reference audio.
        sources: Their outputs on the source audio, for the entries that have one.
    """

    def __init__(
        self, entries: Sequence[MetaListEntry], language: str, references: AudioScoreTable, sources: AudioScoreTable
    ) -> None:
        self._entries = entries
        self._language = language
        self._frontend = Frontend()
        self._references = references
        self._sources = {entry.name: sources[entry.name] for entry in entries if entry.source}
        reference_paths = {entry.name: entry.reference.source for entry in entries}
        self._clusters = assign_bootstrap_clusters([entry.name for entry in entries], reference_paths)
        self._reference_rates = np.array(
            [self._compute_speaking_rate(entry.reference_text, references[entry.name]["seconds"]) for entry in entries]
        )
        self._source_rates = self._compute_text_rates({name: row["seconds"] for name, row in self._sources.items()})

    def score_speech(self, audio_scores: AudioScoreTable) -> Scores:
        """Return one system's scores, given the scorers' outputs on its speech. Missing entries are skipped."""
        rows = [self._score_utterance(entry, audio_scores.get(entry.name)) for entry in self._entries]
        utterance_scores = UtteranceScores(*np.array(rows).T)
        scores = compute_speech_scores(utterance_scores, self._clusters)
        scores.merge_scores(self._score_speaking_rates(utterance_scores.speaking_rate))
        scores["utterances"] = sum(entry.name in audio_scores for entry in self._entries)
        return scores

    def score_durations(self, seconds: Mapping[str, float]) -> Scores:
        """Return the speaking-rate scores of error-free speech with the durations `seconds`, by entry name."""
        return self._score_speaking_rates(self._compute_text_rates(seconds))

    def _score_speaking_rates(self, rates: np.ndarray) -> Scores:
        return compute_speaking_rate_scores(rates, self._reference_rates, self._source_rates, self._clusters)

    def _score_utterance(self, entry: MetaListEntry, output: "AudioScores | None") -> list[float | None]:
        """Return one value for each field of `UtteranceScores`."""
        if output is None:
            return [np.nan] * len(UtteranceScores._fields)
        error_rate = compute_transcript_error_rate(entry.text, output["heard"], self._language)
        similarities = [
            compute_cosine_similarity(np.array(output["voice"]), np.array(target["voice"])) if target else np.nan
            for target in (self._references[entry.name], self._sources.get(entry.name))
        ]
        # An error rate above 100% means that the ASR model hallucinated, which would inflate the speaking rate.
        speaking_rate = self._compute_speaking_rate(output["heard"], output["seconds"]) if error_rate <= 100 else np.nan
        return [error_rate, output["mos"], speaking_rate, *similarities]

    def _compute_text_rates(self, seconds: Mapping[str, float]) -> np.ndarray:
        return np.array(
            [self._compute_speaking_rate(entry.text, seconds.get(entry.name, 0)) for entry in self._entries]
        )

    def _compute_speaking_rate(self, text: str, seconds: float) -> float:
        """Return phones per second, or NaN if `text` has no phones or `seconds` is 0."""
        try:
            phone_count = len(self._frontend.phones(text))
        except TextError:
            return np.nan
        return phone_count / seconds if phone_count and seconds else np.nan


def score_resynthesis(
    speech: Mapping[str, Utterance],
    ground_truth: Mapping[str, Utterance] | None,
    texts: Mapping[str, str],
    scorers: "ScorerRunner",
    label: str,
) -> ResynthesisResults:
    """Return the corpus WER and the predicted MOS of resynthesized speech.

    Args:
        speech: The speech to score, by utterance key.
        ground_truth: The original recordings. If given, MCD and log-F0 RMSE are computed too.
        texts: The transcripts, by utterance key.
        scorers: The ASR and MOS models.
        label: The label of the progress messages.
    """
    keys = list(speech)
    languages = {key: get_scoring_language(texts[key]) for key in keys}
    audio_scores = scorers.score_audio(speech, languages, label, embed_speakers=False)
    clusters = assign_bootstrap_clusters(keys)
    columns = {"mos": np.array([audio_scores[key]["mos"] for key in keys])}
    if ground_truth is not None:
        columns["mcd"], columns["log_f0_rmse"] = _compute_distortions(speech, ground_truth, label).T
    scores = compute_mean_scores(clusters, **columns)
    hypotheses = {key: audio_scores[key]["heard"] for key in keys}
    # Unlike a Seed-TTS list, a corpus has non-speech tags such as <unk>.
    transcripts = [(strip_markup(texts[key])[0], hypotheses[key], languages[key]) for key in keys]
    scores.add_estimate("wer", compute_corpus_error_rates(transcripts, clusters))
    return cast(ResynthesisResults, scores.to_dict() | {"utterances": len(keys), "heard": hypotheses})


def _compute_distortions(
    speech: Mapping[str, Utterance], ground_truth: Mapping[str, Utterance], label: str
) -> np.ndarray:
    """Return `(utterances, 2)`: MCD and log-F0 RMSE, or NaN if their libraries are not installed."""
    distortions = np.full((len(speech), 2), np.nan)
    try:
        import_analysis_libraries()
    except ModelError as error:
        # Installing the libraries needs a C++ compiler, which must not block the other scores.
        logger.warning(f"MCD and log-F0 RMSE are not measured: {error}")
        return distortions
    with Progress(f"{label}: MCD and log-F0", len(speech)) as progress:
        for row, (key, utterance) in zip(distortions, speech.items(), strict=True):
            native_rate = probe_audio(utterance.source).sample_rate
            sample_rate = min(MCEP_PARAMETERS, key=lambda supported_rate: abs(supported_rate - native_rate))
            (_, samples), (_, reference_samples) = read_audio([utterance, ground_truth[key]], sample_rate)
            row[0] = compute_mcd(samples, reference_samples, sample_rate)
            row[1] = compute_log_f0_rmse(samples, reference_samples, sample_rate)
            progress.advance()
    return distortions
