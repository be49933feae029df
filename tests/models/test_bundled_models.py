"""The bundled models' weights, on recorded speech where it is available, and on synthetic speech."""

import csv
import io
import json
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import soundfile

from istp_cli import load_tokenizer
from istp_cli.metrics.agreement import compute_error_rate
from istp_cli.models.manifest import BUNDLED_MODELS, get_bundled_model
from istp_cli.models.metadata import ModelMetadata

ROOT = Path(__file__).parents[2]
CORPORA = ROOT.parent / "shared/corpora"
needs_corpora = pytest.mark.skipif(not CORPORA.exists(), reason="needs ../shared/corpora")
# In percent. Units that do not follow the words score about 90.
MAX_AGREEMENT_WER = 25


@pytest.fixture(scope="module", params=BUNDLED_MODELS)
def tokenizer(request):
    return load_tokenizer(request.param)


def compute_agreement_wer(tokenizer, recordings, texts):
    return compute_error_rate(tokenizer.encode(recordings, dedup=True), list(map(tokenizer.encode_text, texts)))


def load_arctic(speaker, count=4):
    with tarfile.open(CORPORA / "arctic.tar") as archive:
        directory = f"ARCTIC/cmu_us_{speaker}_arctic"
        prompts = re.findall(
            r'(arctic_\w+) "(.*)"', archive.extractfile(f"{directory}/etc/txt.done.data").read().decode()
        )
        recordings = [archive.extractfile(f"{directory}/wav/{key}.wav.opus").read() for key, _ in prompts[:count]]
    return recordings, [text for _, text in prompts[:count]]


def test_bundled_models_are_under_15_mb_and_share_unit_ids():
    directories = list(map(get_bundled_model, BUNDLED_MODELS))
    for directory in directories:
        assert sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) <= 15e6
    assert len({ModelMetadata.load(directory / "s2u").units_from for directory in directories}) == 1
    assert len({(directory / "t2u/model.safetensors").read_bytes() for directory in directories}) == 1


@pytest.mark.parametrize("characters", ["妈麻马骂", "八拔把爸", "汤糖躺烫", "衣移椅意", "温文稳问", "诗十使是"])
def test_mandarin_tones_have_distinct_units(tokenizer, characters):
    assert len({tuple(tokenizer.encode_text(character)) for character in characters}) == 4


def test_synthetic_english_agrees_with_matching_text_only(tokenizer, tmp_path):
    texts = ["The train leaves the station at seven in the morning.", "Please put the green box on the kitchen table."]
    paths = [tmp_path / f"{index}.wav" for index in range(len(texts))]
    voice = {"voice": "en-us", "words_per_minute": 150, "pitch": 50}
    requests = [{"path": str(path), "text": text, **voice} for path, text in zip(paths, texts, strict=True)]
    subprocess.run([sys.executable, ROOT / "local/espeak.py"], input=json.dumps(requests), text=True, check=True)
    assert compute_agreement_wer(tokenizer, paths, texts) < compute_agreement_wer(tokenizer, paths, texts[::-1]) / 2


@needs_corpora
def test_recorded_english_agrees_with_its_text_and_across_speakers(tokenizer):
    (male, texts) = load_arctic("bdl")
    (female, _) = load_arctic("slt")
    assert compute_agreement_wer(tokenizer, male, texts) < MAX_AGREEMENT_WER
    assert compute_error_rate(*(tokenizer.encode(audio, dedup=True) for audio in (male, female))) < MAX_AGREEMENT_WER


@needs_corpora
def test_recorded_mandarin_agrees_with_its_text(tokenizer):
    with tarfile.open(CORPORA / "commonvoice-zh.tar") as archive:
        table = archive.extractfile("cv-corpus/zh-CN/dev.tsv").read().decode().splitlines()
        rows = list(csv.DictReader(table, delimiter="\t"))[::40]
        recordings = [archive.extractfile(f"cv-corpus/zh-CN/clips/{row['path']}.opus").read() for row in rows]
    assert compute_agreement_wer(tokenizer, recordings, [row["sentence"] for row in rows]) < MAX_AGREEMENT_WER


@needs_corpora
def test_gain_does_not_change_the_units(tokenizer):
    samples, sample_rate = soundfile.read(io.BytesIO(load_arctic("bdl", 1)[0][0]), dtype="float32")
    original, quiet = tokenizer.encode([samples, samples * 10 ** (-30 / 20)], sample_rate)
    assert np.mean(np.equal(original, quiet)) >= 0.98
