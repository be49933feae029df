import pytest

from istp_cli.report.elements import DefinitionList, Table
from istp_cli.report.verdict import build_verdict, describe_selection

KEYS = ("content_per", "ued", "ued_noise", "speaker_accuracy", "bitrate", "pnmi")
ROLES = {"round 0": "round", "round 1": "round", "round 2": "round", "k-means": "control"}


def make_results(hours_by_set=(("test", 1),), languages=("en",)):
    """Return results in which every score is 10 times the set's hours, and round 1 is the best."""

    def make_system(role):
        scores = {
            name: {language: dict.fromkeys(KEYS, 10.0 * hours) | {"intervals": {}} for language in languages}
            for name, hours in hours_by_set
        }
        return {"role": role, "scores": scores}

    sets = {
        name: {
            "role": "test",
            "synthetic": False,
            "languages": {language: {"hours": hours, "paired_tests": []} for language in languages},
        }
        for name, hours in hours_by_set
    }
    return {
        "sets": sets,
        "tokenizers": {name: make_system(role) for name, role in ROLES.items()},
        "rounds": [{"round": index, "validation": {}} for index in range(3)],
        "best_round": 1,
        "reference": "round 1",
    }


def add_paired_test(results, language, first, second, key, difference, p_value):
    test = {"first": first, "second": second, "figure": key, "difference": difference, "interval": [], "p": p_value}
    results["sets"]["test"]["languages"][language]["paired_tests"].append(test)


def find_blocks(results, block_type):
    return [block for block in build_verdict(results) if isinstance(block, block_type)]


def test_shows_five_metrics_beside_the_controls_and_defines_each():
    results = make_results() | {"reference": "k-means"}
    (table,) = find_blocks(results, Table)
    assert table.header == ["Metric", "round 1", "k-means", "round 0"]
    labels = [row[0].note.partition(" (")[0] for row in table.rows]
    assert labels == ["Content PER", "UED", "UED, noise", "Speaker probe", "Bitrate"]
    assert {*labels, "k-means"} <= find_blocks(results, DefinitionList)[-1].entries.keys()


def test_uses_the_largest_set_on_which_a_metric_is_measurable():
    results = make_results([("small", 1), ("large", 2)])
    results["tokenizers"]["round 1"]["scores"]["large"]["en"]["ued"] = None
    (table,) = find_blocks(results, Table)
    assert [(row[0].note.rpartition("; ")[2], row[1].text) for row in table.rows[:2]] == [
        ("on large", "20.0"),
        ("on small", "10.0"),
    ]


def test_replaces_and_reports_a_metric_that_is_not_measurable():
    results = make_results()
    results["tokenizers"]["round 1"]["scores"]["test"]["en"]["ued"] = None
    assert find_blocks(results, Table)[0].rows[-1][0].note.startswith("PNMI")
    assert find_blocks(results, str)[0].startswith("Consistency is not measurable")


def test_summarizes_paired_tests_by_direction_significance_and_language():
    results = make_results(languages=("en", "zh"))
    add_paired_test(results, "en", "round 1", "k-means", "content_per", -5, 0.01)
    add_paired_test(results, "zh", "k-means", "round 1", "content_per", 5, 0.01)
    add_paired_test(results, "en", "round 1", "k-means", "ued", 5, 0.01)
    add_paired_test(results, "zh", "round 1", "k-means", "ued", 5, 0.2)
    add_paired_test(results, "en", "round 1", "k-means", "bitrate", 5, 0.01)
    assert find_blocks(results, DefinitionList)[0].entries == {
        "round 1 vs. k-means": "Better: content. Worse: consistency in English. "
        "No significant difference: consistency in Mandarin."
    }
    assert [row[2].significance_sign for row in find_blocks(results, Table)[0].rows] == [-1, 1, 0, 0, 0]


@pytest.mark.parametrize(("control_passed", "is_inconclusive"), [(True, False), (False, True), (None, True)])
def test_flags_a_speaker_probe_without_a_passing_control(control_passed, is_inconclusive):
    results = make_results()
    results["sets"]["test"]["languages"]["en"]["speaker_probe"] = {"chance": 10, "control_passed": control_passed}
    assert any("inconclusive" in paragraph for paragraph in find_blocks(results, str)) == is_inconclusive


@pytest.mark.parametrize(
    ("overrides", "expected_headline", "expected_text"),
    [
        ({}, "Chosen model: round 1.", "directory round1"),
        ({"best_round": None}, "No model was chosen.", "No round passed validation"),
        ({"best_round": None, "rounds": [{"round": 0}]}, "No model was chosen.", "no validation set"),
        ({"rounds": [], "reference": "k-means"}, "Reference tokenizer: k-means.", "selects no model"),
    ],
)
def test_states_the_selection_outcome(overrides, expected_headline, expected_text):
    callout = describe_selection(make_results() | overrides)
    assert callout.headline == expected_headline
    assert expected_text in callout.text
