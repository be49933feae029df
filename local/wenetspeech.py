"""Converts WenetSpeech to a Kaldi data directory."""

from pathlib import Path

from corpus import save_entries
from manifests import check_choice, convert_manifests, translate_lhotse_errors
from script import require_path, run_script


def main(corpus_dir: Path, split: str, data_dir: Path) -> None:
    """Prepare SPLIT of WenetSpeech: S, M, L, DEV, TEST_NET or TEST_MEETING."""
    require_path(corpus_dir / "WenetSpeech.json", "WenetSpeech, which contains WenetSpeech.json and audio/")
    with translate_lhotse_errors(corpus_dir):
        from lhotse.recipes.wenet_speech import WETNET_SPEECH_PARTS, prepare_wenet_speech

        check_choice("split", split, WETNET_SPEECH_PARTS)
        entries = convert_manifests(prepare_wenet_speech(corpus_dir, dataset_parts=[split])[split], "zh")
    save_entries(entries, data_dir)


if __name__ == "__main__":
    run_script(main)
