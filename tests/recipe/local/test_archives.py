import hashlib
import io
import random
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import archives
from archives import Archive, fetch_archive, unpack_archive
from script import CorpusError

MEMBER_BYTES = random.Random(0).randbytes(3000)


def build_tarball(name="corpus/part/a.flac", member_type=tarfile.REGTYPE):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w:gz") as tar:
        member = tarfile.TarInfo(name)
        member.type = member_type
        member.size = len(MEMBER_BYTES) if member_type == tarfile.REGTYPE else 0
        tar.addfile(member, io.BytesIO(MEMBER_BYTES))
    return output.getvalue()


ARCHIVE_BYTES = build_tarball()


class RangeRequestHandler(BaseHTTPRequestHandler):
    """Serves `server.body`, truncated to `server.bytes_per_reply`, and records the requested offsets."""

    def do_GET(self):
        server = self.server
        offset = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.supports_ranges else 0
        server.offsets.append(offset)
        if server.is_unavailable or offset >= len(server.body):
            self.send_error(503 if server.is_unavailable else 416)
            return
        self.send_response(206 if offset else 200)
        self.send_header("Content-Length", str(len(server.body) - offset))
        self.end_headers()
        self.wfile.write(server.body[offset:][: server.bytes_per_reply])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(archives, "RETRY_DELAY_S", 0)
    with HTTPServer(("127.0.0.1", 0), RangeRequestHandler) as server:
        server.body = ARCHIVE_BYTES
        server.offsets = []
        server.bytes_per_reply = None
        server.supports_ranges = True
        server.is_unavailable = False
        url = f"http://127.0.0.1:{server.server_port}/part.tar.gz"
        server.archive = Archive(url, hashlib.sha256(ARCHIVE_BYTES).hexdigest(), "corpus/part")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_resumes_truncated_responses_and_skips_completed_download(server, tmp_path):
    server.bytes_per_reply = 500
    fetch_archive(server.archive, tmp_path)
    fetch_archive(server.archive, tmp_path)
    assert (tmp_path / "corpus/part/a.flac").read_bytes() == MEMBER_BYTES
    assert server.offsets == list(range(0, len(ARCHIVE_BYTES), 500))
    assert not list(tmp_path.glob("part.tar.gz*"))


@pytest.mark.parametrize(("partial_size", "supports_ranges"), [(1000, True), (1000, False), (len(ARCHIVE_BYTES), True)])
def test_resumes_partial_file(server, tmp_path, partial_size, supports_ranges):
    (tmp_path / "part.tar.gz.partial").write_bytes(ARCHIVE_BYTES[:partial_size])
    server.supports_ranges = supports_ranges
    fetch_archive(server.archive, tmp_path)
    assert (tmp_path / "corpus/part/a.flac").read_bytes() == MEMBER_BYTES
    assert server.offsets == [partial_size if supports_ranges else 0]


def test_uses_manually_downloaded_archive(server, tmp_path):
    (tmp_path / "part.tar.gz").write_bytes(ARCHIVE_BYTES)
    fetch_archive(server.archive, tmp_path)
    assert (tmp_path / "corpus/part/a.flac").exists()
    assert server.offsets == []


def test_server_error_preserves_partial_file(server, tmp_path):
    (tmp_path / "part.tar.gz.partial").write_bytes(ARCHIVE_BYTES[:1000])
    server.is_unavailable = True
    with pytest.raises(CorpusError, match=r"cannot download .*503.*resume"):
        fetch_archive(server.archive, tmp_path)
    assert (tmp_path / "part.tar.gz.partial").read_bytes() == ARCHIVE_BYTES[:1000]


def test_checksum_mismatch_is_not_unpacked_and_rerun_succeeds(server, tmp_path):
    server.body = build_tarball("corpus/part/other.flac")
    with pytest.raises(CorpusError, match="SHA-256"):
        fetch_archive(server.archive, tmp_path)
    assert not (tmp_path / "corpus").exists()
    server.body = ARCHIVE_BYTES
    fetch_archive(server.archive, tmp_path)
    assert [path.name for path in (tmp_path / "corpus/part").iterdir()] == ["a.flac"]


@pytest.mark.parametrize(
    "body",
    [build_tarball("../outside"), build_tarball(member_type=tarfile.SYMTYPE), ARCHIVE_BYTES[:2000], b"<html>"],
    ids=["escaping path", "link", "truncated", "no archive"],
)
def test_invalid_archive_leaves_no_output(tmp_path, body):
    (tmp_path / "a.tar.gz").write_bytes(body)
    with pytest.raises(CorpusError, match="cannot unpack"):
        unpack_archive(tmp_path / "a.tar.gz", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["a.tar.gz"]
