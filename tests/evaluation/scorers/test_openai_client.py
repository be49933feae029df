"""The chat client's retry policy and its handling of the API key, against mock endpoints."""

import logging
import time
from email.utils import formatdate

import pytest

from istp_cli.config import JudgeConfig
from istp_cli.errors import ConfigError, ModelError
from istp_cli.evaluation.scorers.openai_client import ChatClient


def request_completion(server, retries=2):
    return ChatClient(JudgeConfig(url=server.url, retries=retries)).request_completion("A: a\nB: b")


def test_backoff_doubles_up_to_the_maximum(chat_server, retry_delays):
    chat_server.response_headers = {}
    chat_server.responses = [*[500] * 9, "2"]
    assert request_completion(chat_server, retries=9) == "2"
    assert retry_delays == [1, 2, 4, 8, 16, 32, 64, 120, 120]


@pytest.mark.parametrize(("retry_after", "expected_delay"), [("30", 30), ("86400", 120), ("0", 1), ("soon", 1)])
def test_bounds_the_retry_after_header(chat_server, retry_delays, retry_after, expected_delay):
    chat_server.response_headers = {"Retry-After": retry_after}
    chat_server.responses = [429, "2"]
    assert request_completion(chat_server) == "2"
    assert retry_delays == [expected_delay]


def test_accepts_an_http_date_in_retry_after(chat_server, retry_delays):
    chat_server.response_headers = {"Retry-After": formatdate(time.time() + 100, usegmt=True)}
    chat_server.responses = [503, "2"]
    request_completion(chat_server)
    assert retry_delays == [pytest.approx(100, abs=15)]


def test_retries_a_truncated_response_body(chat_server):
    chat_server.responses = [b"HTTP/1.0 200 OK\r\nContent-Length: 100\r\n\r\n{", "2"]
    assert request_completion(chat_server) == "2"


def test_logs_and_errors_omit_a_key_that_the_server_echoes(chat_server, caplog):
    chat_server.responses = [f"invalid status line {chat_server.api_key}\r\n".encode(), 503, 401]
    with caplog.at_level(logging.DEBUG), pytest.raises(ModelError, match="status 401") as error:
        request_completion(chat_server)
    assert caplog.text.count("retrying") == 2
    assert chat_server.api_key not in caplog.text + str(error.value)


def test_does_not_follow_a_redirect_to_another_server(chat_server, start_chat_server):
    other_server = start_chat_server()
    chat_server.response_headers = {"Location": other_server.url}
    chat_server.responses = [307]
    with pytest.raises(ModelError, match="status 307"):
        request_completion(chat_server)
    assert other_server.requests == []


def test_rejects_a_key_with_a_control_character(chat_server, monkeypatch):
    monkeypatch.setenv("ISTP_JUDGE_KEY", "first\nsecond")
    with pytest.raises(ConfigError, match="ISTP_JUDGE_KEY contains"):
        request_completion(chat_server)
    assert chat_server.requests == []
