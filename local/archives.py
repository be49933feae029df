"""Resumable downloads, and atomic unpacking of archives."""

import hashlib
import http.client
import os
import shutil
import tarfile
import time
import urllib.error
import urllib.request
import zlib
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path, PurePosixPath

from filelock import FileLock

from istp_cli.progress import Progress
from script import CorpusError, logger

MAX_ATTEMPTS = 4
RETRY_DELAY_S = 5
TIMEOUT_S = 60
CHUNK_BYTES = 1 << 16


@dataclass(frozen=True)
class Archive:
    """A downloadable tar archive."""

    url: str
    sha256: str
    member_dir: str
    """The directory inside the archive that contains the data."""


def resume_download(url: str, partial_path: Path) -> None:
    """Append the missing bytes of `url` to `partial_path`. Raises ConnectionError if the response is truncated."""
    offset = partial_path.stat().st_size
    request = urllib.request.Request(url, headers={"Range": f"bytes={offset}-"} if offset else {})
    try:
        response = urllib.request.urlopen(request, timeout=TIMEOUT_S)
    except urllib.error.HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return
        raise
    if response.status != HTTPStatus.PARTIAL_CONTENT:
        offset = 0
    total_bytes = offset + (response.length or 0)
    with (
        response,
        partial_path.open("ab" if offset else "wb") as output,
        Progress(f"Downloading {url}", total_bytes, offset) as progress,
    ):
        while chunk := response.read(CHUNK_BYTES):
            output.write(chunk)
            progress.advance(len(chunk))
        if response.length:
            raise ConnectionError("the connection closed early")


def download_archive(archive: Archive, target_path: Path) -> None:
    """Download `archive` to `target_path` and verify its SHA-256. An existing file is verified, not downloaded."""
    source_path = target_path if target_path.exists() else target_path.with_name(f"{target_path.name}.partial")
    if source_path != target_path:
        logger.info(f"Downloading {archive.url}")
        source_path.touch()
        failure_count = 0
        while True:
            size_before = source_path.stat().st_size
            try:
                resume_download(archive.url, source_path)
                break
            except (OSError, http.client.HTTPException) as error:
                failure_count = 1 if source_path.stat().st_size > size_before else failure_count + 1
                if failure_count >= MAX_ATTEMPTS:
                    raise CorpusError(
                        f"cannot download {archive.url}: {error}. Run the same command again to resume, "
                        f"put the file at {target_path} manually, or set the corpus's path in db.sh."
                    ) from None
                time.sleep(RETRY_DELAY_S)
    with source_path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if digest != archive.sha256:
        corrupt_path = source_path.replace(target_path.with_name(f"{target_path.name}.damaged"))
        raise CorpusError(
            f"{target_path.name} has the SHA-256 {digest}, not {archive.sha256}. It was moved to {corrupt_path}. "
            "Run the same command again to download it anew."
        )
    source_path.replace(target_path)


def extract_files(archive_path: Path, output_dir: Path) -> None:
    """Extract `archive_path` into `output_dir`. Raises TarError for a link, a device or a path outside it."""
    with (
        archive_path.open("rb") as archive_file,
        tarfile.open(fileobj=archive_file) as tar,
        Progress(f"Unpacking {archive_path.name}", archive_path.stat().st_size) as progress,
    ):
        for member in tar:
            name = PurePosixPath(member.name)
            if name.is_absolute() or ".." in name.parts or not (member.isfile() or member.isdir()):
                raise tarfile.TarError(f"{member.name} is a link or a device, or has a path outside the archive")
            if member_file := tar.extractfile(member):
                path = output_dir / name
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as output:
                    shutil.copyfileobj(member_file, output)
                os.utime(path, (member.mtime, member.mtime))
            progress.advance(archive_file.tell() - progress.done)


def unpack_archive(archive_path: Path, target_dir: Path, member_dir: str = ".") -> None:
    """Unpack one directory of an archive atomically. The caller must hold a lock on `target_dir`.

    Args:
        archive_path: The tar file.
        target_dir: The directory to create.
        member_dir: The directory inside the archive that becomes `target_dir`.
    """
    partial_dir = target_dir.with_name(f".{target_dir.name}.partial")
    shutil.rmtree(partial_dir, ignore_errors=True)
    try:
        extract_files(archive_path, partial_dir)
        if not (partial_dir / member_dir).is_dir():
            raise tarfile.TarError(f"it contains no directory {member_dir}")
        (partial_dir / member_dir).rename(target_dir)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise CorpusError(f"cannot unpack {archive_path}: {cause}. Replace it with a new download.") from None
    finally:
        shutil.rmtree(partial_dir, ignore_errors=True)


def fetch_archive(archive: Archive, download_dir: Path) -> None:
    """Download and unpack `archive` into `download_dir`, unless its directory exists. The tar file is then deleted."""
    target_dir = download_dir / archive.member_dir
    archive_path = download_dir / archive.url.rpartition("/")[2]
    download_dir.mkdir(parents=True, exist_ok=True)
    with FileLock(download_dir / f".{archive_path.name}.lock"):
        if not target_dir.exists():
            download_archive(archive, archive_path)
            unpack_archive(archive_path, target_dir, archive.member_dir)
            archive_path.unlink()
