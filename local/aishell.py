"""Converts AISHELL-1 to a Kaldi data directory."""

import shutil
from pathlib import Path

from filelock import FileLock

from archives import Archive, unpack_archive
from corpus import Entry, get_generated_audio_dir, pair_with_text, save_entries
from istp_cli.kaldi.tables import read_table
from istp_cli.progress import Progress
from script import require_path, run_script

ARCHIVE = Archive(
    "https://www.openslr.org/resources/33/data_aishell.tgz",
    "a4a0313cde0a933e0e01a451f77de0a23d6c942f4694af5bb7f40b9dc38143fe",
    "data_aishell",
)
LAYOUT = "AISHELL-1 (data_aishell), which contains transcript/ and wav/"


def unpack_speakers(wav_dir: Path, output_dir: Path) -> list[Path]:
    """Unpack the tarballs of speakers that have no directory in `wav_dir`, and return the unpacked directories.

    Args:
        wav_dir: The corpus's wav/ directory, which may be read-only.
        output_dir: Receives one directory per tarball, named by its speaker, size and mtime.
    """
    unpacked_speakers = {speaker_dir.name for speaker_dir in wav_dir.glob("*/*")}
    tarballs = {path.name.removesuffix(".tar.gz"): path for path in sorted(wav_dir.glob("[!.]*.tar.gz"))}
    pending_tarballs = {speaker: tarball for speaker, tarball in tarballs.items() if speaker not in unpacked_speakers}
    speaker_dirs = []
    with Progress("Unpacking AISHELL-1's speakers", len(pending_tarballs)) as progress:
        for speaker, tarball in pending_tarballs.items():
            stat = tarball.stat()
            speaker_dir = output_dir / f"{speaker}-{stat.st_size}-{int(stat.st_mtime)}"
            output_dir.mkdir(parents=True, exist_ok=True)
            with FileLock(output_dir / ".lock"):
                if not speaker_dir.exists():
                    unpack_archive(tarball, speaker_dir)
                    for stale_dir in set(output_dir.glob(f"{speaker}-*")) - {speaker_dir}:
                        shutil.rmtree(stale_dir)
            speaker_dirs.append(speaker_dir)
            progress.advance()
    return speaker_dirs


def read_entries(corpus_dir: Path, split: str, data_root: Path) -> list[Entry]:
    """Read the utterances of one split.

    Args:
        corpus_dir: The data_aishell directory.
        split: train, dev or test.
        data_root: The recipe's data/ directory, below which the speakers' tarballs are unpacked.
    """
    transcripts = read_table(require_path(corpus_dir / "transcript" / "aishell_transcript_v0.8.txt", LAYOUT))
    wav_dir = require_path(corpus_dir / "wav", LAYOUT)
    audio_roots = [wav_dir, *unpack_speakers(wav_dir, get_generated_audio_dir(data_root, "aishell"))]
    audio_paths = {path.stem: path for root in audio_roots for path in (root / split).glob("*/[!.]*.wav")}
    return [
        Entry(key, path, transcript, speaker=path.parent.name, language="zh")
        for key, path, transcript in pair_with_text(
            audio_paths, transcripts, wav_dir / split, has_shared_transcripts=True
        )
    ]


def main(corpus_dir: Path, split: str, data_dir: Path) -> None:
    """Prepare SPLIT of AISHELL-1: train, dev or test."""
    save_entries(read_entries(corpus_dir, split, data_dir.absolute().parent), data_dir)


if __name__ == "__main__":
    run_script(main)
