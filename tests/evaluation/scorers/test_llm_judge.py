"""`istp judge`, against a mock chat endpoint."""

import json

import numpy as np
import pytest

from istp_cli.evaluation.scorers.llm_judge import parse_answer


@pytest.fixture
def run_judge(run_cli, chat_server, tmp_path):
    """Returns the JSON output, or stderr if a failure is expected. Asserts that no output contains the API key."""
    (tmp_path / "a").write_text("x a long and sensible sentence\ny another long one\n")
    (tmp_path / "b").write_text("y the the\nx a a\nz unmatched\n")

    def run_command(*settings, expect_failure=False):
        overrides = [f"study.judge.{setting}" for setting in (f"url={chat_server.url}", "retries=2", *settings)]
        arguments = [tmp_path / "a", tmp_path / "b", "--cache", tmp_path / "cache", "--json", *overrides]
        result = run_cli("judge", *arguments, expect_failure=expect_failure)
        cache_text = "".join(path.read_text() for path in tmp_path.glob("cache/*"))
        assert chat_server.api_key not in result.stdout + result.stderr + cache_text
        return result.stderr if expect_failure else json.loads(result.stdout)

    return run_command


def test_requests_both_orders_once_and_averages_them(run_judge, chat_server):
    scores = run_judge()
    assert run_judge() == scores
    assert (scores["score"], scores["orders_agree"]) == (0.75, 100)
    assert chat_server.requests == [("/v1/chat/completions", f"Bearer {chat_server.api_key}")] * 4


def test_position_bias_gives_a_score_of_zero(run_judge, chat_server):
    chat_server.responses = ["1"] * 4
    scores = run_judge()
    assert (scores["score"], scores["orders_agree"]) == (0, 0)


@pytest.mark.parametrize(
    "error", [{"param": "temperature"}, {"param": None, "message": "Unsupported value: 'temperature'"}]
)
def test_omits_temperature_after_the_endpoint_rejects_it(run_judge, chat_server, caplog, error):
    chat_server.responses = [error]
    assert run_judge("retries=0")["score"] == 0.75
    assert chat_server.temperatures == [0, None, None, None, None]
    assert caplog.text.count("rejected the parameter temperature=0") == 1


def test_retries_timeouts_and_rate_limits(run_judge, chat_server, retry_delays):
    chat_server.responses = [None, 429]
    assert run_judge("timeout_seconds=1")["score"] == 0.75
    assert retry_delays[:2] == [1, 7]


@pytest.mark.parametrize(
    ("responses", "message"),
    [
        ([503] * 3, "status 503, 3 times"),
        ([401], "status 401"),
        ([307], "status 307"),
        ([200], "no chat completion"),
        ([400], "status 400.\n"),
        ([{"param": "messages[0].role", "message": "sk-very-secret"}], "status 400 for the parameter messages[0].role"),
        ([{"param": "sk-very-secret"}], "status 400.\n"),
        ([{"param": "temperature"}] * 2, "status 400 for the parameter temperature"),
    ],
)
def test_reports_a_permanent_failure_and_resumes_from_the_cache(run_judge, chat_server, responses, message):
    chat_server.responses = ["1", *responses]
    assert message in run_judge(expect_failure=True)
    assert run_judge()["score"] == 0.75
    assert len(chat_server.requests) == 4 + len(responses)


def test_counts_unparsable_answers_and_fails_if_none_parse(run_judge, chat_server):
    chat_server.responses = ["I like both 1 and 5."] * 4
    assert "Set study.judge.model" in run_judge(expect_failure=True)
    chat_server.responses = ["", "5"]
    assert run_judge()["unreadable"] == 1


@pytest.mark.parametrize(
    ("answer", "expected_score"),
    [
        ("2", 0.5),
        (" **5**.", -1),
        ("Answer: 3\nSince both loop.", 0),
        ("<think>1?</think>\n4", -0.5),
        ("12", np.nan),
        ("0.5", np.nan),
        ("1 or 2", np.nan),
    ],
)
def test_parses_only_a_single_digit(answer, expected_score):
    np.testing.assert_equal(parse_answer(answer), expected_score)
