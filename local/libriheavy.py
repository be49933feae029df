"""Converts Libri-Heavy to a Kaldi data directory."""

from pathlib import Path

from corpus import Entry, Segment, save_entries
from manifests import make_utterance_key, translate_lhotse_errors
from script import require_path, run_script

# The prefix of Libri-Light's audio paths in the manifests.
AUDIO_PREFIX = "download/librilight/"


def main(librilight_dir: Path, cuts_path: Path, data_dir: Path) -> None:
    """Prepare the cuts in CUTS_PATH, such as libriheavy_cuts_small.jsonl.gz, with the audio in LIBRILIGHT_DIR."""
    entries = []
    with translate_lhotse_errors(cuts_path):
        from lhotse import CutSet

        for cut in CutSet.from_jsonl_lazy(cuts_path):
            (supervision,) = cut.supervisions
            # The first of `texts` is the book's text, and the second an ASR hypothesis.
            text = supervision.text or supervision.custom["texts"][0]
            audio = librilight_dir / cut.recording.sources[0].source.removeprefix(AUDIO_PREFIX)
            start_s = cut.start + supervision.start
            recording_id = make_utterance_key(supervision.speaker, cut.recording.id)
            segment = Segment(recording_id, round(start_s, 3), round(start_s + supervision.duration, 3))
            key = make_utterance_key(supervision.speaker, supervision.id)
            entries.append(Entry(key, audio, text, supervision.speaker, "en", segment))
    if entries:
        require_path(entries[0].audio, "Libri-Light, which contains small/, medium/ or large/")
    save_entries(entries, data_dir)


if __name__ == "__main__":
    run_script(main)
