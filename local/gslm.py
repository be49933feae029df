"""Prepares the data directories of each preset of egs/ljspeech_gslm."""

from pathlib import Path
from typing import Annotated

import typer

import arctic
import demo
import librispeech
import ljspeech
from archives import fetch_archive
from corpus import Entry, get_generated_audio_dir, save_entries
from db import use_corpus_dir
from mini import split_dev_clean
from script import CorpusError, run_script

DEMO_SETS = [
    demo.DemoSet("train", demo.TRAIN_VOICES, {"en": 600}, 1),
    demo.DemoSet("valid", ["m3", "f2"], {"en": 30}, 1),
    demo.DemoSet("test", ["m5", "f4"], {"en": 30}, 1),
    *(
        demo.DemoSet(f"voice_{role}", ["m1"], {"en": sentence_count}, 1, f"-{role}")
        for role, sentence_count in [("train", 250), ("valid", 10), ("test", 20)]
    ),
]
# As in ESPnet's LJSpeech recipe: the last utterances are the test set, and those before them the validation set.
LJSPEECH_HELD_OUT_COUNT = 250
FULL_SETS = {
    "train-clean-100": "train",
    "train-clean-360": "train",
    "train-other-500": "train",
    "dev-clean": "valid",
    "test-clean": "test",
}


def build_demo_sets(data_root: Path) -> dict[str, list[Entry]]:
    """Synthesize the audio of the demo's sets below `data_root`, and return their entries by set name."""
    audio_dir = get_generated_audio_dir(data_root, "demo")
    sets = demo.build_entries(audio_dir, DEMO_SETS)
    demo.synthesize_entries([entry for entries in sets.values() for entry in entries], audio_dir)
    return sets


def build_mini_sets(librispeech_dir: str, ljspeech_dir: str, arctic_dir: str) -> dict[str, list[Entry]]:
    """Return the entries of mini's sets by name. The arguments are the corpus paths of db.sh."""
    sets = {}
    with use_corpus_dir("LIBRISPEECH", librispeech_dir) as corpus_dir:
        sets["train"] = librispeech.read_entries(corpus_dir, "train-clean-5")
        sets["valid"], sets["test"] = split_dev_clean(librispeech.read_entries(corpus_dir, "dev-clean"))
    with use_corpus_dir("LJSPEECH", ljspeech_dir) as corpus_dir:
        sets["ljspeech"] = ljspeech.read_entries(corpus_dir)[-LJSPEECH_HELD_OUT_COUNT:]
    with use_corpus_dir("ARCTIC", arctic_dir) as corpus_dir:
        for role, first_id, last_id in [
            ("valid", "a0001", "a0050"),
            ("test", "a0051", "a0150"),
            ("train", "a0151", "b9999"),
        ]:
            sets[f"voice_{role}"] = [
                entry for entry in arctic.read_entries(corpus_dir, first_id, last_id) if entry.speaker == "slt"
            ]
    return sets


def build_full_sets(librispeech_dir: str, ljspeech_dir: str, download_dir: Path) -> dict[str, list[Entry]]:
    """Return the entries of full's sets by name. A corpus whose path is empty is downloaded to `download_dir`."""
    if not ljspeech_dir:
        fetch_archive(ljspeech.ARCHIVE, download_dir)
    with use_corpus_dir("LJSPEECH", ljspeech_dir or str(download_dir / ljspeech.ARCHIVE.member_dir)) as corpus_dir:
        ljspeech_entries = ljspeech.read_entries(corpus_dir)
    held_out_count = min(LJSPEECH_HELD_OUT_COUNT, len(ljspeech_entries) // 5)
    sets = {
        "voice_train": ljspeech_entries[: -2 * held_out_count],
        "voice_valid": ljspeech_entries[-2 * held_out_count : -held_out_count],
        "voice_test": ljspeech_entries[-held_out_count:],
    }
    for archive in () if librispeech_dir else librispeech.ARCHIVES:
        if archive.member_dir.rpartition("/")[2] in FULL_SETS:
            fetch_archive(archive, download_dir)
    with use_corpus_dir("LIBRISPEECH", librispeech_dir or str(download_dir / "LibriSpeech")) as corpus_dir:
        for split, set_name in FULL_SETS.items():
            sets.setdefault(set_name, []).extend(entries := librispeech.read_entries(corpus_dir, split))
            # k-means is fitted on the first split, train-clean-100.
            sets.setdefault("kmeans", entries)
    return sets


def main(
    preset: str,
    data_root: Path,
    librispeech_dir: Annotated[str, typer.Option("--librispeech")] = "",
    ljspeech_dir: Annotated[str, typer.Option("--ljspeech")] = "",
    arctic_dir: Annotated[str, typer.Option("--arctic")] = "",
    downloads: Path = Path("downloads"),
) -> None:
    """Write DATA_ROOT/PRESET_*."""
    if preset == "demo":
        sets = build_demo_sets(data_root)
    elif preset == "mini":
        sets = build_mini_sets(librispeech_dir, ljspeech_dir, arctic_dir)
    elif preset == "full":
        sets = build_full_sets(librispeech_dir, ljspeech_dir, downloads)
    else:
        raise CorpusError(f"unknown preset {preset}. Choose from: demo, mini, full.")
    for set_name, entries in sets.items():
        save_entries(entries, data_root / f"{preset}_{set_name}", is_synthetic=preset == "demo")


if __name__ == "__main__":
    run_script(main)
