import random
from itertools import groupby, permutations
from statistics import fmean

import jiwer
import numpy as np
import pytest
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

from istp_cli.errors import TableError
from istp_cli.metrics.consistency import compute_self_bleu4, consistency
from istp_cli.metrics.sequences import PackedSequences


def make_single_text_tables(*sequences):
    units = {f"u{index}": sequence for index, sequence in enumerate(sequences)}
    return units, dict.fromkeys(units, "okay")


def compute_reference_scores(units, texts, speakers):
    units = {key: [str(unit) for unit, _ in groupby(sequence)] for key, sequence in units.items()}
    edits = 0
    reference_units = 0
    bleus = []
    for text in set(texts.values()):
        keys = [key for key in units if texts[key] == text]
        for first, second in permutations(keys, 2):
            if speakers is None or speakers[first] != speakers[second]:
                counts = jiwer.process_words(" ".join(units[first]), " ".join(units[second]))
                edits += counts.substitutions + counts.deletions + counts.insertions
                reference_units += len(units[first])
        smoothing = SmoothingFunction().method1
        references = {key: [units[other] for other in keys if other != key] for key in keys}
        bleus.append(fmean(sentence_bleu(references[key], units[key], smoothing_function=smoothing) for key in keys))
    return 100 * edits / reference_units, 100 * fmean(bleus)


@pytest.mark.parametrize("seed", range(30))
def test_ued_and_self_bleu_equal_jiwer_and_nltk(seed):
    rng = random.Random(seed)
    vocabulary = range(rng.choice([2, 4, 30]))
    max_length = rng.choice([3, 10, 90])
    units = {f"u{i}": rng.choices(vocabulary, k=rng.randint(0, max_length)) for i in range(rng.randint(6, 15))}
    texts = {key: f"text {index % 3}" for index, key in enumerate(units)}
    speakers = {key: f"s{index % 2}" for index, key in enumerate(units)} if seed % 2 else None
    as_arrays = {key: np.array(sequence, dtype=np.int32) for key, sequence in units.items()}

    scores = consistency(units, texts, speakers)

    assert (scores["ued"], scores["self_bleu4"]) == pytest.approx(compute_reference_scores(units, texts, speakers))
    assert consistency(as_arrays, texts, speakers) == pytest.approx(scores)


def test_self_bleu4_matches_the_documented_examples():
    sequences = [[1, 2, 3, 4, 5, 6], [1, 2, 9, 4, 5, 7], [1, 2, 3, 8, 5, 6, 7]]
    assert compute_self_bleu4(PackedSequences.from_sequences(sequences))[0] == pytest.approx(28.5744, abs=5e-5)
    assert consistency(*make_single_text_tables(*sequences))["self_bleu4"] == pytest.approx(21.00, abs=5e-3)
    assert consistency(*make_single_text_tables([1, 2, 3], [1, 2, 3]))["self_bleu4"] == pytest.approx(56.23, abs=5e-3)


def test_repeats_are_collapsed_within_an_utterance_only():
    scores = consistency(*make_single_text_tables([1, 1, 2, 3, 3, 1], [1, 2, 2, 2, 3, 1]))
    assert (scores["ued"], scores["self_bleu4"]) == (0, 100)


@pytest.mark.parametrize(
    ("first", "second", "groups"),
    [
        ("Please call Stella.", "PLEASE  CALL STELLA", 1),
        ("I’ll go—now!", "i'll go now", 1),
        ("你好，世界。", "你好 世界", 1),
        ("你 好", "你好", 1),
        ("3.5", "35", 0),
        ("now here", "nowhere", 0),
        ("कि", "का", 0),
        ("...", "", 0),
    ],
)
def test_grouping_ignores_case_and_punctuation(first, second, groups):
    assert consistency({"a": [1], "b": [1]}, {"a": first, "b": second})["groups"] == groups


def test_subsamples_a_large_group_deterministically():
    units, texts = make_single_text_tables(*([index % 97, 100 + index % 7] for index in range(50_000)))
    scores = consistency(units, texts)
    assert (scores["utterances"], scores["pairs"]) == (100, 9900)
    assert consistency(dict(reversed(units.items())), texts) == scores


def test_no_repeated_text_is_not_measurable():
    scores = consistency({"a": [1], "b": [1], "c": [1]}, {"a": "yes", "b": "no"})
    assert (scores["ued"], scores["self_bleu4"], scores["groups"], scores["without_text"]) == (None, None, 0, 1)


def test_ued_of_one_speaker_is_not_measurable():
    units, texts = make_single_text_tables([1], [2])
    assert consistency(units, texts, dict.fromkeys(units, "s"))["ued"] is None


def test_rejects_disjoint_keys_and_missing_speakers():
    with pytest.raises(TableError, match="no utterance in common"):
        consistency({"a": [1]}, {"b": "yes"})
    with pytest.raises(TableError, match="u1 has no speaker"):
        consistency(*make_single_text_tables([1], [2]), {"u0": "s"})
