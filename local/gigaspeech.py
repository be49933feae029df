"""Converts GigaSpeech to a Kaldi data directory."""

from pathlib import Path

from corpus import save_entries
from manifests import check_choice, convert_manifests, translate_lhotse_errors
from script import require_path, run_script


def main(corpus_dir: Path, split: str, data_dir: Path) -> None:
    """Prepare SPLIT of GigaSpeech: XS, S, M, L, XL, DEV or TEST."""
    require_path(corpus_dir / "GigaSpeech.json", "GigaSpeech, which contains GigaSpeech.json and audio/")
    with translate_lhotse_errors(corpus_dir):
        from lhotse.recipes.gigaspeech import GIGASPEECH_PARTS, prepare_gigaspeech

        check_choice("split", split, GIGASPEECH_PARTS)
        entries = convert_manifests(prepare_gigaspeech(corpus_dir, dataset_parts=[split])[split], "en")
    save_entries(entries, data_dir)


if __name__ == "__main__":
    run_script(main)
