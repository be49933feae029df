"""Prepares the data directories of the `demo` preset: English and Mandarin, synthesized with eSpeak NG."""

import hashlib
import importlib.util
import json
import random
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from pypinyin import Style, lazy_pinyin

from corpus import Entry, get_generated_audio_dir, save_entries
from demo_sentences import generate_sentences
from istp_cli.files import write_text
from script import CorpusError, logger, run_script

ESPEAK_SCRIPT = Path(__file__).resolve().with_name("espeak.py")
# eSpeak NG has one reading for each Han character, so it is given pinyin.
ESPEAK_LANGUAGES = {"en": "en-us", "zh": "cmn-latn-pinyin"}
WORDS_PER_MINUTE_RANGE = (135, 185)
PITCH_RANGE = (35, 65)


@dataclass(frozen=True)
class DemoSet:
    """The specification of one synthetic set. `num_sentences` is per language."""

    name: str
    voices: list[str]
    num_sentences: dict[str, int]
    voices_per_sentence: int
    key_suffix: str = ""
    """Makes the keys unique across sets that share a voice."""


TRAIN_VOICES = ["m1", "m2", "m4", "m6", "m7", "f1", "f3", "f5", "edward", "linda", "steph", "paul"]
SETS = [
    DemoSet("train", TRAIN_VOICES, {"en": 515, "zh": 205}, 1),
    DemoSet("valid", ["m3", "f2", "john"], {"en": 15, "zh": 6}, 3),
    DemoSet("test", ["m5", "f4", "david"], {"en": 18, "zh": 7}, 3),
]


def build_entries(audio_dir: Path, sets: list[DemoSet]) -> dict[str, list[Entry]]:
    """Return the entries of each of `sets` by name, with audio paths in `audio_dir`. No two sets share a sentence."""
    entries: dict[str, list[Entry]] = {demo_set.name: [] for demo_set in sets}
    for language in sets[0].num_sentences:
        sentences = iter(generate_sentences(language, sum(demo_set.num_sentences[language] for demo_set in sets)))
        for demo_set in sets:
            for index in range(demo_set.num_sentences[language]):
                sentence = next(sentences)
                for voice_offset in range(demo_set.voices_per_sentence):
                    voice = demo_set.voices[(index + voice_offset) % len(demo_set.voices)]
                    key = f"{voice}-{language}{index:04d}{demo_set.key_suffix}"
                    entries[demo_set.name].append(Entry(key, audio_dir / f"{key}.wav", sentence, voice, language))
    return entries


def build_synthesis_request(entry: Entry) -> dict[str, Any]:
    """Return the espeak.py request for `entry`, with a rate and a pitch that are seeded by its key."""
    rng = random.Random(entry.key)
    text = entry.text
    if entry.language == "zh":
        text = " ".join(lazy_pinyin(text, style=Style.TONE3, neutral_tone_with_five=True))
    return {
        "path": str(entry.audio),
        "text": text,
        "voice": f"{ESPEAK_LANGUAGES[entry.language]}+{entry.speaker}",
        "words_per_minute": rng.randint(*WORDS_PER_MINUTE_RANGE),
        "pitch": rng.randint(*PITCH_RANGE),
    }


def compute_fingerprint(requests_json: str, entries: list[Entry]) -> str:
    """Hash `requests_json`, espeak.py, and the file sizes of `entries`, which detect missing or truncated audio."""
    file_sizes = [entry.audio.stat().st_size if entry.audio.exists() else None for entry in entries]
    return hashlib.sha256(f"{requests_json}{file_sizes}".encode() + ESPEAK_SCRIPT.read_bytes()).hexdigest()


def synthesize_entries(entries: list[Entry], audio_dir: Path) -> None:
    """Write the audio of `entries`, unless the fingerprint in `audio_dir` is up to date."""
    requests_json = json.dumps([build_synthesis_request(entry) for entry in entries])
    fingerprint_path = audio_dir / "fingerprint"
    audio_dir.mkdir(parents=True, exist_ok=True)
    with FileLock(audio_dir / ".lock"):
        if fingerprint_path.exists() and fingerprint_path.read_text() == compute_fingerprint(requests_json, entries):
            return
        if not importlib.util.find_spec("espeakng_loader"):
            raise CorpusError("the demo's speech synthesizer is not installed. Install it with: utils/setup.sh demo")
        logger.info(f"Synthesizing {len(entries)} utterances with eSpeak NG")
        result = subprocess.run([sys.executable, ESPEAK_SCRIPT], input=requests_json, text=True, capture_output=True)
        if result.returncode:
            cause = (result.stderr.strip().splitlines() or [f"status {result.returncode}"])[-1]
            raise CorpusError(f"eSpeak NG failed: {cause}. Fix that and rerun, or give real data with --train_set.")
        write_text(fingerprint_path, compute_fingerprint(requests_json, entries))


def main(data_root: Path) -> None:
    """Write DATA_ROOT/demo_train, demo_valid and demo_test."""
    audio_dir = get_generated_audio_dir(data_root, "demo")
    sets = build_entries(audio_dir, SETS)
    synthesize_entries([entry for entries in sets.values() for entry in entries], audio_dir)
    for name, entries in sets.items():
        save_entries(entries, data_root / f"demo_{name}", is_synthetic=True)


if __name__ == "__main__":
    run_script(main)
