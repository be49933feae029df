"""Prepares the data directories of the `full` preset."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated

import typer

import aishell
import aishell2
import arctic
import emilia
import librispeech
import vctk
from archives import fetch_archive
from corpus import Entry, save_entries
from db import use_corpus_dir
from script import run_script

# Maps each split of a corpus to the set that it is added to.
LIBRISPEECH_SETS = {
    "train-clean-100": "train",
    "train-clean-360": "train",
    "train-other-500": "train",
    "dev-clean": "valid",
    "dev-other": "valid",
    "test-clean": "test_clean",
    "test-other": "test_other",
}
AISHELL_SETS = {"train": "train", "dev": "valid", "test": "test_aishell"}
AISHELL2_SETS = {"train": "train", "dev": "valid", "test": "test_aishell2"}


def main(
    data_root: Path,
    librispeech_dir: Annotated[str, typer.Option("--librispeech")] = "",
    aishell_dir: Annotated[str, typer.Option("--aishell")] = "",
    aishell2_dir: Annotated[str, typer.Option("--aishell2")] = "",
    arctic_dir: Annotated[str, typer.Option("--arctic")] = "",
    vctk_dir: Annotated[str, typer.Option("--vctk")] = "",
    emilia_dir: Annotated[str, typer.Option("--emilia")] = "",
    downloads: Path = Path("downloads"),
    emilia_hours: Annotated[float, typer.Option(help="Split evenly between EN and ZH.")] = emilia.DEFAULT_HOURS,
) -> None:
    """Write DATA_ROOT/full_*. LibriSpeech and AISHELL-1 are downloaded unless their directories are given."""
    sets: dict[str, list[Entry]] = defaultdict(list)
    # The optional corpora come first, so that a wrong path fails before hours of downloading.
    if aishell2_dir:
        with use_corpus_dir("AISHELL2", aishell2_dir) as corpus_dir:
            for split, set_name in AISHELL2_SETS.items():
                # Its dev and test sets are a separate download.
                if split == "train" or aishell2.get_split_dir(corpus_dir, split).exists():
                    sets[set_name] += aishell2.read_entries(corpus_dir, split)
    if arctic_dir:
        with use_corpus_dir("ARCTIC", arctic_dir) as corpus_dir:
            sets["test_arctic"] = arctic.read_entries(corpus_dir)
    if vctk_dir:
        with use_corpus_dir("VCTK", vctk_dir) as corpus_dir:
            sets["test_vctk"] = vctk.read_entries(corpus_dir)
    if emilia_dir:
        with use_corpus_dir("EMILIA", emilia_dir) as corpus_dir:
            languages = [code for code in ("EN", "ZH") if emilia.get_language_dir(corpus_dir, code).is_dir()] or ["EN"]
            for language in languages:
                sets["emilia"] += emilia.read_entries(corpus_dir, language, emilia_hours / len(languages))

    if not librispeech_dir:
        for archive in librispeech.ARCHIVES:
            fetch_archive(archive, downloads)
    with use_corpus_dir("LIBRISPEECH", librispeech_dir or str(downloads / "LibriSpeech")) as corpus_dir:
        for split, set_name in LIBRISPEECH_SETS.items():
            sets[set_name] += librispeech.read_entries(corpus_dir, split)
    if not aishell_dir:
        fetch_archive(aishell.ARCHIVE, downloads)
    with use_corpus_dir("AISHELL", aishell_dir or str(downloads / aishell.ARCHIVE.member_dir)) as corpus_dir:
        for split, set_name in AISHELL_SETS.items():
            sets[set_name] += aishell.read_entries(corpus_dir, split, data_root)
    for set_name, entries in sets.items():
        save_entries(entries, data_root / f"full_{set_name}")


if __name__ == "__main__":
    run_script(main)
