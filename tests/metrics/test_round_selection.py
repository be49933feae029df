import pytest

from istp_cli.config import GuardsConfig
from istp_cli.metrics.round_selection import select_best_round


def make_rounds(*rows):
    """Each row is one round's Mandarin (wer, content_per, bitrate). The English scores are constant."""
    english_scores = {"wer": 50, "content_per": 30, "bitrate": 40, "phone_bitrate": 35}
    return [{"en": english_scores, "zh": dict(zip(english_scores, (*row, 50), strict=True))} for row in rows]


def test_selects_the_eligible_round_with_the_lowest_wer():
    selection = select_best_round(
        make_rounds((80, 5, 200), (20, 4, 70), (10, 5, 65), (5, 9, 60), (0, 5, 10)), GuardsConfig()
    )
    assert (selection.best_round, selection.last_round_improved) == (2, False)
    assert selection.reasons[1] == "agreement WER is not lower than round 2's"
    assert (
        selection.reasons[3]
        == "lost content in zh: content PER is 9.0, more than guards.max_content_loss=1 above round 0's 5.0"
    )
    assert (
        selection.reasons[4]
        == "collapsed in zh: the bitrate is 10.0 bit/s, below guards.min_bitrate_share=0.5 times the phones' 50.0"
    )


@pytest.mark.parametrize(
    ("wer", "expected_round", "expected_improvement"), [(10, 2, True), (19.5, 2, False), (25, 1, False)]
)
def test_last_round_improves_only_above_min_gain(wer, expected_round, expected_improvement):
    selection = select_best_round(make_rounds((80, 5, 200), (20, 4, 70), (wer, 4, 70)), GuardsConfig())
    assert (selection.best_round, selection.last_round_improved) == (expected_round, expected_improvement)


@pytest.mark.parametrize(
    ("content_pers", "expected"),
    [((100, 99), None), ((60.5, 60), 1), ((59.8, 60.2), 0), ((43, 35), 1), ((None, None), 1)],
)
def test_excludes_rounds_above_the_absolute_content_limit(content_pers, expected):
    selection = select_best_round(make_rounds((80, content_pers[0], 200), (20, content_pers[1], 70)), GuardsConfig())
    assert selection.best_round == expected


def test_content_limit_reason_names_every_language_and_the_key():
    selection = select_best_round(make_rounds((80, 43, 200)), GuardsConfig(max_content_per=25))
    assert selection.reasons == ["content PER is 30.0 in en and 43.0 in zh, above guards.max_content_per=25"]
    (reason,) = select_best_round(make_rounds((0, 100, 0)), GuardsConfig()).reasons
    assert reason.startswith("collapsed in zh")
    assert reason.endswith("; content PER is 100.0 in zh, above guards.max_content_per=60")


def test_selects_no_round_if_all_collapsed():
    assert select_best_round(make_rounds((0, 100, 0), (0, 100, None)), GuardsConfig()).best_round is None


def test_to_dict_uses_the_released_json_keys():
    selection = select_best_round(make_rounds((80, 5, 200), (20, 4, 70)), GuardsConfig())
    assert selection.to_dict() == {"best": 1, "reasons": selection.reasons, "last_helped": True}
