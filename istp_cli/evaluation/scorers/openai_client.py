"""A client for OpenAI-compatible chat endpoints. The API key is sent only to the configured URL, and never logged."""

import logging
import os
import re
from typing import Any
from urllib.parse import urlsplit

import requests
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader, MaxRetryError

from istp_cli.config import JudgeConfig
from istp_cli.errors import ConfigError, ModelError

logger = logging.getLogger(__name__)
RETRYABLE_STATUSES = (408, 409, 425, 429, 500, 502, 503, 504)
INVALID_REQUEST_STATUSES = (400, 422)
BACKOFF_SECONDS = 1
MAX_BACKOFF_SECONDS = 120


class _BoundedRetry(Retry):
    """A retry policy whose every delay lies between `BACKOFF_SECONDS` and `MAX_BACKOFF_SECONDS`."""

    def get_backoff_time(self) -> float:
        """Return the exponential backoff. Unlike urllib3's, it also delays the first retry."""
        return max(super().get_backoff_time(), BACKOFF_SECONDS)

    def parse_retry_after(self, retry_after: str) -> float:
        """Return the delay that the header value `retry_after` requests, or the backoff if it is malformed."""
        try:
            return min(max(super().parse_retry_after(retry_after), BACKOFF_SECONDS), MAX_BACKOFF_SECONDS)
        except InvalidHeader:
            return self.get_backoff_time()


class ChatClient:
    """Requests chat completions, and retries timeouts, rate limits and server errors with exponential backoff.

    Args:
        config: The `study.judge` section. The API key is read from the environment variable `config.key_variable`.
    """

    def __init__(self, config: JudgeConfig) -> None:
        self.config = config
        self.url = f"{(config.url or '').rstrip('/').removesuffix('/chat/completions')}/chat/completions"
        self.host = urlsplit(self.url).netloc
        self._api_key = os.environ.get(config.key_variable, "").strip()
        if not (self._api_key.isascii() and self._api_key.isprintable()):
            raise ConfigError(
                f"{config.key_variable} contains a non-ASCII or control character. Set it to the API key only."
            )
        self._sampling_parameters = {"temperature": 0}
        self._retry_policy = _BoundedRetry(
            total=config.retries,
            allowed_methods=["POST"],
            status_forcelist=RETRYABLE_STATUSES,
            backoff_factor=BACKOFF_SECONDS,
            backoff_max=MAX_BACKOFF_SECONDS,
        )

    def request_completion(self, prompt: str) -> str:
        """Return the model's reply to the user message `prompt`.

        Raises:
            ModelError: The request failed permanently, or more than `config.retries` times.
        """
        messages = [{"role": "user", "content": prompt}]
        response = self._post_json({"model": self.config.model, "messages": messages, **self._sampling_parameters})
        if response.status_code == requests.codes.ok:
            return self._parse_completion(response)
        # Messages omit the response body, in which servers may echo all or part of an invalid key.
        failure = f"status {response.status_code}"
        if response.status_code in INVALID_REQUEST_STATUSES:
            # Some proxies name the parameter only in error.message.
            if self._sampling_parameters and "temperature" in response.text:
                logger.warning(
                    f"the judge at {self.host} rejected the parameter temperature=0 ({failure}). "
                    "Retrying with its default temperature, so its answers may not be reproducible."
                )
                self._sampling_parameters = {}
                return self.request_completion(prompt)
            if parameter := self._get_rejected_parameter(response):
                failure += f" for the parameter {parameter}"
        raise self._make_error(failure)

    def _post_json(self, body: dict[str, Any]) -> requests.Response:
        """Return the first response to `body` whose status is not retryable.

        The policy is applied here and not through `HTTPAdapter(max_retries=...)`. That would not retry a failure in
        the response body, and would log the exception's text, which can quote the server's response.
        """
        headers = {"Authorization": f"Bearer {self._api_key}"} if self._api_key else {}
        retry = self._retry_policy
        while True:
            raw_response = None
            try:
                # A redirect would send the transcripts to a URL that the user did not configure.
                response = requests.post(
                    self.url, json=body, headers=headers, timeout=self.config.timeout_seconds, allow_redirects=False
                )
            except requests.RequestException as error:
                failure = type(error).__name__
            else:
                if not retry.is_retry("POST", response.status_code):
                    return response
                failure = f"status {response.status_code}"
                raw_response = response.raw
            try:
                retry = retry.increment("POST", self.url)
            except MaxRetryError:
                raise self._make_error(f"{failure}, {self.config.retries + 1} times") from None
            logger.info(f"the request to the judge at {self.host} failed with {failure}; retrying")
            retry.sleep(raw_response)

    def _get_rejected_parameter(self, response: requests.Response) -> str | None:
        """Return `error.param` if it is a parameter path, such as messages[0].role, that does not contain the key."""
        try:
            match = re.fullmatch(r"[\w.\[\]]{1,40}", response.json()["error"]["param"], re.ASCII)
        except (ValueError, LookupError, TypeError):
            return None
        return match[0] if match and not (self._api_key and self._api_key in match[0]) else None

    def _parse_completion(self, response: requests.Response) -> str:
        try:
            return str(response.json()["choices"][0]["message"]["content"] or "")
        except (ValueError, LookupError, TypeError):
            raise self._make_error("a response that contains no chat completion") from None

    def _make_error(self, failure: str) -> ModelError:
        return ModelError(
            f"the request to the judge at {self.host} failed with {failure}.\n"
            f"Check study.judge.url, study.judge.model and the API key in {self.config.key_variable}, "
            "and rerun the command: completed answers are cached."
        )
