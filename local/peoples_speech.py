"""Converts The People's Speech to a Kaldi data directory."""

from pathlib import Path

from corpus import Entry, save_entries
from istp_cli.kaldi.data_dir import make_key
from manifests import check_choice, make_utterance_key, translate_lhotse_errors
from script import require_path, run_script


def main(corpus_dir: Path, split: str, data_dir: Path) -> None:
    """Prepare SPLIT of The People's Speech: clean, clean_sa, dirty, dirty_sa, validation or test."""
    entries = []
    with translate_lhotse_errors(corpus_dir):
        # lhotse's recipe needs all six splits at once, so only its layout and its reader are used.
        from lhotse.recipes.peoples_speech import PEOPLES_SPEECH
        from lhotse.serialization import load_jsonl

        split_dirs = {Path(subset).name: corpus_dir / subset for subset in PEOPLES_SPEECH}
        check_choice("split", split, tuple(split_dirs))
        index_path = require_path(
            split_dirs[split].with_suffix(".json"), "The People's Speech, which contains train/ or test/"
        )
        for source in load_jsonl(index_path):
            # The corpus names no speakers, so a source recording counts as one.
            speaker = make_key(source["identifier"]).replace("/", "_")
            for clip_name, text in zip(source["training_data"]["name"], source["training_data"]["label"], strict=True):
                if text.strip():
                    key = make_utterance_key(speaker, Path(clip_name).stem)
                    entries.append(Entry(key, split_dirs[split] / clip_name, text, speaker, "en"))
    save_entries(entries, data_dir)


if __name__ == "__main__":
    run_script(main)
