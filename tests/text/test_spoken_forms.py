"""Typed transcripts have the phones of their spoken forms."""

from pathlib import Path

import pytest

from istp_cli.text.frontend import Frontend

SHARED_CASES = Path(__file__).parents[3] / "shared/cases/transcripts.tsv"
FRONTEND = Frontend()


def read_pairs(path):
    return [line.split("\t") for line in path.read_text(encoding="utf-8").splitlines()]


@pytest.mark.parametrize(("typed", "spoken"), read_pairs(Path(__file__).with_name("spoken_forms.tsv")))
def test_reads_typed_form_as_spoken_form(typed, spoken):
    assert FRONTEND.phones(typed) == FRONTEND.phones(spoken)


@pytest.mark.skipif(not SHARED_CASES.exists(), reason="needs ../shared/cases/transcripts.tsv")
@pytest.mark.parametrize("sandhi", ["surface", "citation"])
def test_reads_shared_cases_as_spoken_forms(sandhi):
    frontend = Frontend(sandhi=sandhi)
    pairs = read_pairs(SHARED_CASES)
    assert [typed for typed, spoken in pairs if frontend.phones(typed) != frontend.phones(spoken)] == []


def test_spells_acronyms_only_where_case_is_meaningful():
    assert " ".join(FRONTEND.phones("the UN")) == "DH AH0 Y UW1 EH1 N"
    assert " ".join(FRONTEND.phones("THE UN")) == "DH AH0 AH1 N"
    assert Frontend({"un": ["AH0", "N"]}).phones("the UN") == ["DH", "AH0", "AH0", "N"]
