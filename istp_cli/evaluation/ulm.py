"""Scores the transcripts of a unit language model's continuations: by perplexity and VERT, and by an LLM judge."""

from collections.abc import Mapping
from itertools import combinations
from typing import TYPE_CHECKING, cast

import numpy as np

from istp_cli.errors import ModelError, TableError
from istp_cli.evaluation.result_types import (
    ContinuationResults,
    JudgePairResults,
    JudgeResults,
    JudgeSystemResults,
    TranscriptScores,
)
from istp_cli.metrics.bootstrap import assign_bootstrap_clusters
from istp_cli.metrics.diversity import compute_auto_bleu2, compute_self_bleu2, compute_text_scores
from istp_cli.metrics.generation import compute_mean_scores
from istp_cli.progress import Progress
from istp_cli.text.scoring import get_scoring_language, tokenize_hypothesis
from istp_cli.utils.keys import shuffle_keys

if TYPE_CHECKING:
    from istp_cli.evaluation.scorers.llm_judge import LLMJudge
    from istp_cli.evaluation.scorers.text_lm import TextLanguageModel


def score_continuations(transcripts: Mapping[str, str], model: "TextLanguageModel") -> ContinuationResults:
    """Return the perplexity and VERT of transcripts, overall and per utterance.

    Args:
        transcripts: By utterance key. Case and punctuation are removed, so that ASR output and ground truth compare.
        model: The text language model for the perplexity.
    """
    word_sequences = []
    texts = []
    for transcript in transcripts.values():
        language = get_scoring_language(transcript)
        words = tokenize_hypothesis(transcript, language)
        word_sequences.append(words)
        texts.append(("" if language == "zh" else " ").join(words))
    with Progress("text perplexity", 0):
        losses = model.compute_losses(texts)
    utterance_scores = {
        key: TranscriptScores(
            text=text,
            perplexity=float(np.exp(loss / token_count)) if token_count else None,
            vert=float(np.sqrt(self_bleu * compute_auto_bleu2(words))),
        )
        for key, text, words, (loss, token_count), self_bleu in zip(
            transcripts, texts, word_sequences, losses, compute_self_bleu2(word_sequences), strict=True
        )
    }
    scores = compute_text_scores(word_sequences, losses, assign_bootstrap_clusters(list(transcripts)))
    return cast(ContinuationResults, scores.to_dict() | {"text_model": model.name, "each": utterance_scores})


def judge_systems(texts: Mapping[str, Mapping[str, str]], judge: "LLMJudge") -> JudgeResults:
    """Compare the continuations of every pair of systems. A prompt counts only if both orders gave a valid answer.

    Args:
        texts: Transcripts by system name, then by utterance key.
        judge: The judging language model.
    """
    keys = shuffle_keys(set.intersection(*map(set, texts.values())), 0)[: judge.config.pairs]
    if not keys:
        raise TableError("the systems have no key in common. Give continuations of the same prompts.")
    clusters = assign_bootstrap_clusters(keys)
    pair_results = []
    rows_by_system: dict[str, list[np.ndarray]] = {name: [] for name in texts}
    for first, second in combinations(texts, 2):
        # (prompts, 2): one answer for each order of presentation.
        answers = judge.compare_continuations(texts[first], texts[second], keys)
        prompt_scores = answers.mean(axis=1)
        if np.isnan(prompt_scores).all():
            raise ModelError(
                f"no answers of the judge {judge.config.model} could be read. Set study.judge.model to a larger model."
            )
        has_same_sign = np.sign(answers[:, 0]) == np.sign(answers[:, 1])
        orders_agree = np.where(np.isnan(prompt_scores), np.nan, 100.0 * has_same_sign)
        scores = compute_mean_scores(clusters, score=prompt_scores, orders_agree=orders_agree)
        pair = {"first": first, "second": second, **scores.to_dict(), "unreadable": int(np.isnan(answers).sum())}
        pair_results.append(cast(JudgePairResults, pair))
        rows_by_system[first].append(prompt_scores)
        rows_by_system[second].append(-prompt_scores)

    system_results = {}
    for name, rows in rows_by_system.items():
        means = np.ma.masked_invalid(rows).mean(axis=0).filled(np.nan)
        score_by_key = {key: float(mean) for key, mean in zip(keys, means, strict=True) if not np.isnan(mean)}
        scores = compute_mean_scores(clusters, judge=means)
        system_results[name] = cast(JudgeSystemResults, scores.to_dict() | {"each": score_by_key})
    return {"model": judge.config.model, "prompts": len(keys), "pairs": pair_results, "systems": system_results}
