"""Writes a copy of a Kaldi data directory with a simulated telephone channel."""

from pathlib import Path

import soundfile
import soxr

from corpus import Entry, get_generated_audio_dir, save_entries
from istp_cli.audio.augment import TELEPHONE_SAMPLE_RATE, Perturbation
from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.data_dir import DataDir
from istp_cli.text.language import resolve_utt2lang
from istp_cli.utils.frames import SAMPLE_RATE
from istp_cli.utils.hashing import hash_values
from script import CorpusError, run_script


def main(source_dir: Path, data_dir: Path) -> None:
    """Write DATA_DIR: the speech of SOURCE_DIR in the telephone band, coded with GSM 06.10 at 8 kHz."""
    source = DataDir.load(source_dir)
    if source.text is None:
        raise CorpusError(f"{source_dir} has no text table. Give a directory with transcripts.")
    if data_dir.resolve() == source_dir.resolve():
        raise CorpusError(f"DATA_DIR is SOURCE_DIR, {source_dir}. Name a new directory.")
    audio_dir = get_generated_audio_dir(data_dir.parent, data_dir.name)
    audio_dir.mkdir(parents=True, exist_ok=True)
    languages = resolve_utt2lang(source.utt2spk, source.utt2lang, source.text)
    entries = []
    for utterance, samples in read_audio(source.utterances):
        key = utterance.key
        # A key may contain characters that a file name cannot.
        path = audio_dir / f"{hash_values(key)}.wav"
        narrowband = soxr.resample(Perturbation(telephone=True)(samples), SAMPLE_RATE, TELEPHONE_SAMPLE_RATE)
        soundfile.write(path, narrowband.clip(-1, 1), TELEPHONE_SAMPLE_RATE, subtype="GSM610")
        entries.append(Entry(key, path, source.text[key], source.utt2spk[key], languages[key]))
    save_entries(entries, data_dir)


if __name__ == "__main__":
    run_script(main)
