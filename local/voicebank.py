"""Converts VoiceBank-DEMAND to a Kaldi data directory."""

from pathlib import Path

from corpus import Entry, pair_with_text, read_utf8, save_entries
from manifests import check_choice
from script import require_path, run_script

LAYOUT = "VoiceBank-DEMAND, which contains clean_trainset_28spk_wav/, {clean,noisy}_testset_wav/ and their *_txt/"
# Each split's audio directory and transcript directory.
SPLITS = {
    "clean_train": ("clean_trainset_28spk_wav", "trainset_28spk_txt"),
    "noisy_train": ("noisy_trainset_28spk_wav", "trainset_28spk_txt"),
    "clean_test": ("clean_testset_wav", "testset_txt"),
    "noisy_test": ("noisy_testset_wav", "testset_txt"),
}


def read_entries(corpus_dir: Path, split: str) -> list[Entry]:
    """Read one of the SPLITS from `corpus_dir`. Keys are the file names, such as p232_001."""
    check_choice("split", split, tuple(SPLITS))
    audio_directory, text_directory = (require_path(corpus_dir / name, LAYOUT) for name in SPLITS[split])
    audio_paths = {path.stem: path for path in audio_directory.glob("[!.]*.wav")}
    # Some transcripts end with the closing parenthesis of the prompt file that they were extracted from.
    transcripts = {path.stem: read_utf8(path).strip().removesuffix(" )") for path in text_directory.glob("[!.]*.txt")}
    return [
        Entry(key, path, transcript, speaker=key.partition("_")[0], language="en")
        for key, path, transcript in pair_with_text(audio_paths, transcripts, audio_directory)
    ]


def read_noise_pairs(corpus_dir: Path, speaker: str) -> list[tuple[Entry, Entry]]:
    """Return the (clean, noisy) test recordings of `speaker` in `corpus_dir`, in sentence order.

    The two conditions become the speakers SPEAKER_clean and SPEAKER_noisy, so that the consistency metrics, which
    compare different speakers' recordings of one text, measure robustness to noise.
    """
    clean, noisy = (
        {
            entry.key: entry._replace(
                key=entry.key.replace(speaker, f"{speaker}_{condition}", 1), speaker=f"{speaker}_{condition}"
            )
            for entry in read_entries(corpus_dir, f"{condition}_test")
            if entry.speaker == speaker
        }
        for condition in ("clean", "noisy")
    )
    return [(clean[key], noisy[key]) for key in sorted(clean.keys() & noisy.keys())]


def main(corpus_dir: Path, split: str, data_dir: Path) -> None:
    """Prepare SPLIT of VoiceBank-DEMAND: clean_train, noisy_train, clean_test or noisy_test."""
    save_entries(read_entries(corpus_dir, split), data_dir)


if __name__ == "__main__":
    run_script(main)
