"""Synthetic speech for the pretrained scorers, and a mock chat endpoint for the judge."""

import json
import re
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

ESPEAK_SCRIPT = Path(__file__).parents[3] / "local/espeak.py"
API_KEY = "sk-very-secret"


@pytest.fixture(scope="session")
def synthesize_espeak():
    def write_speech(path, text, voice, words_per_minute):
        path.parent.mkdir(exist_ok=True)
        request = {
            "path": str(path),
            "text": text,
            "voice": f"en-us+{voice}",
            "words_per_minute": words_per_minute,
            "pitch": 50,
        }
        subprocess.run([sys.executable, ESPEAK_SCRIPT], input=json.dumps([request]), text=True, check=True)

    return write_speech


class MockChatServer(ThreadingHTTPServer):
    """A chat endpoint on a free local port. Once `responses` is empty, it prefers the longer text.

    An entry of `responses` is an answer (str), an error status (int), the `error` object of a status 400 (dict), raw
    bytes for the socket, or None for no response.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), MockChatHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1/"
        self.api_key = API_KEY
        self.responses = []
        self.response_headers = {"Retry-After": "7", "Location": "/elsewhere"}
        self.requests = []
        self.temperatures = []
        self.stop_event = threading.Event()


class MockChatHandler(BaseHTTPRequestHandler):
    """Records each request on its `MockChatServer`, and sends that server's next response."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.temperatures.append(body.get("temperature"))
        self.server.requests.append((self.path, self.headers["Authorization"]))
        if self.server.responses:
            response = self.server.responses.pop(0)
        else:
            first, second = re.findall(r"^[AB]: (.*)", body["messages"][0]["content"], re.MULTILINE)
            response = "1" if len(first) > len(second) else "4"
        match response:
            case None:
                self.server.stop_event.wait()
            case bytes():
                self.wfile.write(response)
            case dict():
                self.send_json(400, {"error": response})
            case int():
                self.send_json(response, f"bad key {API_KEY}")
            case str():
                self.send_json(200, {"choices": [{"message": {"content": response}}]})

    def send_json(self, status, body):
        self.send_response(status)
        for name, value in self.server.response_headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def retry_delays(monkeypatch):
    """The delays in seconds that urllib3 requested. It does not sleep."""
    delays = []
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=delays.append, time=time.time))
    return delays


@pytest.fixture
def start_chat_server(monkeypatch, retry_delays):
    monkeypatch.setenv("ISTP_JUDGE_KEY", f"{API_KEY}\n")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ExitStack() as stack:

        def start_server():
            server = stack.enter_context(MockChatServer())
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            stack.callback(server.stop_event.set)
            return server

        yield start_server


@pytest.fixture
def chat_server(start_chat_server):
    return start_chat_server()
