"""Prepares the data directories of the `mini` preset."""

from pathlib import Path
from typing import Annotated

import typer

import aishell
import arctic
import commonvoice
import librispeech
import vctk
import voicebank
from corpus import Entry, save_entries, shuffle_by_hash
from db import use_corpus_dir
from script import CorpusError, run_script

VALID_SPEAKER_COUNT = 16
# Validation needs many speakers more than many utterances, and every utterance costs encoder time.
VALID_UTTERANCES_PER_SPEAKER = 15

COMMONVOICE_HOURS = 7.0
COMMONVOICE_SPEAKER_CLIPS = 100
COMMONVOICE_HELD_OUT_SPEAKER_CLIPS = 20
COMMONVOICE_VALID_CLIPS = 250
COMMONVOICE_TEST_CLIPS = 500

# Every VCTK speaker starts with the same 24 sentences.
VOICEBANK_VALID_SENTENCES = range(1, 9)
VOICEBANK_TEST_SENTENCES = range(9, 25)
VOICEBANK_NOISE_SPEAKER = "p232"
VOICEBANK_VALID_NOISE_PAIRS = 40


def split_dev_clean(entries: list[Entry]) -> tuple[list[Entry], list[Entry]]:
    """Split `entries` into a sample of the first speakers for validation, and all other speakers for testing."""
    entries_by_key = {entry.key: entry for entry in entries}
    speakers = sorted({entry.speaker for entry in entries}, key=int)
    if len(speakers) <= VALID_SPEAKER_COUNT:
        raise CorpusError(f"dev-clean has {len(speakers)} speakers, too few to split. Unpack all of it.")
    valid = []
    for speaker in speakers[:VALID_SPEAKER_COUNT]:
        keys = shuffle_by_hash(entry.key for entry in entries if entry.speaker == speaker)
        valid += [entries_by_key[key] for key in keys[:VALID_UTTERANCES_PER_SPEAKER]]
    return valid, [entry for entry in entries if entry.speaker in speakers[VALID_SPEAKER_COUNT:]]


def split_commonvoice(
    corpus_dir: Path, max_hours: float, max_speaker_clips: int
) -> tuple[list[Entry], list[Entry], list[Entry]]:
    """Return training, validation and test clips with disjoint speakers. The two limits apply to training."""
    train, valid, test = (commonvoice.read_entries(corpus_dir, split, "zh") for split in ("train", "dev", "test"))
    test_speakers = {entry.speaker for entry in test}
    held_out_speakers = test_speakers | {entry.speaker for entry in valid}
    train = commonvoice.sample_clips(train, max_speaker_clips, max_hours, held_out_speakers)
    valid = commonvoice.sample_clips(valid, COMMONVOICE_HELD_OUT_SPEAKER_CLIPS, excluded_speakers=test_speakers)
    test = commonvoice.sample_clips(test, COMMONVOICE_HELD_OUT_SPEAKER_CLIPS)
    for split, entries in [("train", train), ("dev", valid)]:
        if not entries:
            raise CorpusError(
                f"every speaker of {corpus_dir / split}.tsv is also in another split. Use the official splits."
            )
    return train, valid[:COMMONVOICE_VALID_CLIPS], test[:COMMONVOICE_TEST_CLIPS]


def split_voicebank(corpus_dir: Path) -> dict[str, list[Entry]]:
    """Return the validation and test sets of shared sentences, and of clean and noisy pairs, by name."""
    entries = voicebank.read_entries(corpus_dir, "clean_train")
    pairs = voicebank.read_noise_pairs(corpus_dir, VOICEBANK_NOISE_SPEAKER)

    def select_sentences(sentence_numbers: range) -> list[Entry]:
        suffixes = tuple(f"_{number:03d}" for number in sentence_numbers)
        return [entry for entry in entries if entry.key.endswith(suffixes)]

    return {
        "valid_voicebank": select_sentences(VOICEBANK_VALID_SENTENCES),
        "test_voicebank": select_sentences(VOICEBANK_TEST_SENTENCES),
        "valid_voicebank_noise": [entry for pair in pairs[:VOICEBANK_VALID_NOISE_PAIRS] for entry in pair],
        "test_voicebank_noise": [entry for pair in pairs[VOICEBANK_VALID_NOISE_PAIRS:] for entry in pair],
    }


def main(
    data_root: Path,
    librispeech_dir: Annotated[str, typer.Option("--librispeech")] = "",
    aishell_dir: Annotated[str, typer.Option("--aishell")] = "",
    arctic_dir: Annotated[str, typer.Option("--arctic")] = "",
    vctk_dir: Annotated[str, typer.Option("--vctk")] = "",
    commonvoice_dir: Annotated[str, typer.Option("--commonvoice", help="Common Voice's zh-CN directory.")] = "",
    voicebank_dir: Annotated[str, typer.Option("--voicebank")] = "",
    commonvoice_hours: Annotated[float, typer.Option(min=0, help="The limit for training.")] = COMMONVOICE_HOURS,
    commonvoice_speaker_clips: Annotated[
        int, typer.Option(min=1, help="The limit on each training speaker's clips.")
    ] = COMMONVOICE_SPEAKER_CLIPS,
    train_name: Annotated[str, typer.Option(help="DATA_ROOT/mini_NAME is mini_train plus Common Voice.")] = "train_cv",
) -> None:
    """Write DATA_ROOT/mini_*."""
    sets = {}
    with use_corpus_dir("LIBRISPEECH", librispeech_dir) as corpus_dir:
        sets["train"] = librispeech.read_entries(corpus_dir, "train-clean-5")
        sets["valid"], sets["test"] = split_dev_clean(librispeech.read_entries(corpus_dir, "dev-clean"))
    with use_corpus_dir("AISHELL", aishell_dir) as corpus_dir:
        for set_name, split in [("train", "train"), ("valid", "dev"), ("test", "test")]:
            sets[set_name] += aishell.read_entries(corpus_dir, split, data_root)
    with use_corpus_dir("ARCTIC", arctic_dir) as corpus_dir:
        sets["valid_arctic"] = arctic.read_entries(corpus_dir, "a0001", "a0050")
        sets["test_arctic"] = arctic.read_entries(corpus_dir, "a0051", "a0150")
    with use_corpus_dir("VCTK", vctk_dir) as corpus_dir:
        sets["test_vctk"] = vctk.read_entries(corpus_dir)
    if commonvoice_dir:
        with use_corpus_dir("COMMONVOICE_ZH", commonvoice_dir) as corpus_dir:
            train, valid, test = split_commonvoice(corpus_dir, commonvoice_hours, commonvoice_speaker_clips)
        # mini_train is unchanged, because existing experiments depend on its fingerprint.
        sets |= {train_name: sets["train"] + train, "valid_commonvoice": valid, "test_commonvoice": test}
    if voicebank_dir:
        with use_corpus_dir("VOICEBANK", voicebank_dir) as corpus_dir:
            sets |= split_voicebank(corpus_dir)
    for set_name, entries in sets.items():
        save_entries(entries, data_root / f"mini_{set_name}")


if __name__ == "__main__":
    run_script(main)
