import random

import jiwer
import numpy as np
import pytest
import sacrebleu

from istp_cli.errors import TableError
from istp_cli.metrics.agreement import agreement, compute_error_rate


def join_tokens(sequences):
    return [" ".join(map(str, sequence)) for sequence in sequences]


@pytest.mark.parametrize("seed", range(20))
def test_wer_and_bleu_equal_jiwer_and_sacrebleu(seed):
    rng = random.Random(seed)
    vocabulary = range(rng.choice([2, 5, 4096]))
    utterance_count = rng.choice([1, 7, 300])
    references = [rng.choices(vocabulary, k=rng.randint(1, 30)) for _ in range(utterance_count)]
    hypotheses = [
        [unit if rng.random() < 0.8 else rng.choice(vocabulary) for unit in units[: rng.randint(0, 40)]]
        for units in references
    ]
    references.append([1, 0, 1, 0])
    hypotheses.append([1, 0, 0, 1, 1])

    scores = agreement(dict(enumerate(references)), dict(enumerate(hypotheses)))

    wer = 100 * jiwer.wer(join_tokens(references), join_tokens(hypotheses))
    bleu = sacrebleu.corpus_bleu(join_tokens(hypotheses), [join_tokens(references)], tokenize="none").score
    assert (scores["wer"], scores["bleu"]) == pytest.approx((wer, bleu))
    assert compute_error_rate(iter(references), map(np.array, hypotheses)) == pytest.approx(wer)


def test_joins_reordered_hypotheses_by_key():
    assert agreement({"a": [1, 2], "b": [3, 4]}, {"b": [3, 4], "a": [1, 9]})["wer"] == 25


def test_a_missing_hypothesis_is_scored_as_empty_and_counted():
    scores = agreement({"a": [1, 2, 3], "b": [4]}, {"a": [1, 2, 3], "c": [4]})
    assert (scores["wer"], scores["utterances"], scores["missing"], scores["extra"]) == (25, 2, 1, 1)


def test_rejects_tables_with_disjoint_keys():
    with pytest.raises(TableError, match="no utterance in common"):
        agreement({"a": [1]}, {"b": [1]})


@pytest.mark.parametrize("table", [{"a": [1, 2, 3, 4, 5], "b": [6, 7, 8, 9]}, {"a": [1, 2]}, {"a": [], "b": [3]}])
def test_identical_tables_score_wer_0_and_bleu_100(table):
    scores = agreement(table, table)
    assert (scores["wer"], scores["bleu"]) == (0, 100)


def test_empty_references_are_not_measurable():
    scores = agreement({"a": []}, {"a": [1]})
    assert (scores["wer"], scores["bleu"]) == (None, None)


@pytest.mark.parametrize("hypothesis", [np.array([7, 9], dtype=np.int32), [7, 9], ["7", "9"]])
def test_arrays_integers_and_strings_are_the_same_tokens(hypothesis):
    assert compute_error_rate([np.array([7, 8])], [hypothesis]) == 50


def test_supports_token_ids_in_the_unicode_surrogate_range():
    reference = np.arange(60_000)
    assert agreement({"a": reference}, {"a": reference[6:]})["edits"] == 6
