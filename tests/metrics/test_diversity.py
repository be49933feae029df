import numpy as np
import pytest
from nltk import ngrams
from nltk.translate.bleu_score import modified_precision

from istp_cli.metrics.diversity import (
    compute_auto_bleu2,
    compute_self_bleu2,
    compute_text_scores,
    has_loop,
    select_temperature,
)


@pytest.mark.parametrize("seed", range(5))
def test_self_bleu2_and_auto_bleu2_match_reference_implementations(seed):
    rng = np.random.default_rng(seed)
    texts = [list(map(str, rng.integers(0, 5, rng.integers(0, 9)))) for _ in range(6)]
    for index, (words, self_bleu) in enumerate(zip(texts, compute_self_bleu2(texts), strict=True)):
        references = texts[:index] + texts[index + 1 :]
        assert self_bleu == pytest.approx(
            100 * np.sqrt(np.prod([float(modified_precision(references, words, n)) for n in (1, 2)]))
        )
        repeats = [
            [
                ngram in [*ngrams(words[:start], n), *ngrams(words[start + n :], n)]
                for start, ngram in enumerate(ngrams(words, n))
            ]
            for n in (1, 2)
        ]
        assert compute_auto_bleu2(words) == pytest.approx(
            100 * np.sqrt(np.prod([np.mean(flags or [0]) for flags in repeats]))
        )


def test_perplexity_is_token_weighted_and_vert_is_a_geometric_mean():
    scores = compute_text_scores([list("abab"), list("abc")], np.array([[2, 1], [4, 3]]), np.arange(2))
    assert scores["perplexity"] == pytest.approx(np.exp(6 / 4))
    assert scores["vert"] == pytest.approx(np.sqrt(scores["self_bleu2"] * scores["auto_bleu2"])) and scores["vert"] > 0


def test_selects_the_temperature_after_min_max_scaling():
    points = {0.3: (110, 40), 0.7: (250, 11), 1.2: (1100, 8), 2.0: (None, 0)}
    sweep = {
        temperature: {"perplexity": perplexity, "vert": vert} for temperature, (perplexity, vert) in points.items()
    }
    assert select_temperature(sweep, {"perplexity": 100, "vert": 10}) == 0.7


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", False),
        ("no no no he said he said", False),
        ("and " + "the " * 7, False),
        ("and " + "the " * 8, True),
        ("so " + "he said that " * 3 + "it rained", True),
        ("he said that it rained " * 2, False),
    ],
)
def test_detects_loops(text, expected):
    assert has_loop(text.split()) is expected


@pytest.mark.parametrize("loop", ["thank you " * 50, "谢谢大家" * 25])
@pytest.mark.parametrize("loop_count", [1, 8])
def test_loops_cannot_win_the_temperature(loop, loop_count):
    def build_scores(corpus_perplexity, sentence_perplexity, loop_count=0):
        sentences = [{"text": "the ship left the harbor", "perplexity": sentence_perplexity}] * (8 - loop_count)
        transcripts = sentences + [{"text": loop, "perplexity": 2}] * loop_count
        return {"perplexity": corpus_perplexity, "vert": 10, "each": dict(enumerate(transcripts))}

    sweep = {0.3: build_scores(100, 900, loop_count), 0.7: build_scores(300, 300)}
    assert select_temperature(sweep, build_scores(100, 100)) == 0.7
