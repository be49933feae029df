"""The text front end against per-sentence calls of g2p_en and pypinyin, on splices of the training transcripts.

g2p_en uses istp's copy of CMUdict and no part-of-speech tagger, since its own are NLTK downloads. It is therefore
faster than in normal use. Splicing adds no new words, which favors istp's word cache.
pypinyin has no third-tone sandhi and no polyphone model, so its phones differ from istp's in those cases.
"""

import random
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from harness import Benchmark, Implementation, Workload
from istp_cli.metrics.agreement import compute_error_rate
from istp_cli.pipeline.experiment import Experiment
from istp_cli.text.english import load_cmudict
from istp_cli.text.frontend import Frontend, phonemize_table
from istp_cli.text.language import has_han

NUM_SENTENCES = 100_000
NUM_PEER_SENTENCES = 5000
PEER_BY_LANGUAGE = {"en": "g2p_en", "zh": "pypinyin"}

PhonemizeFn = Callable[[str], list[str]]


def setup_istp(sentences: list[str]) -> Workload:
    """Return a workload that phonemizes `sentences` with a new front end, and returns the peer's subset."""
    Frontend().phones("loads 两种 dictionaries")
    texts = {str(index): text for index, text in enumerate(sentences)}
    return lambda: list(phonemize_table(texts, Frontend(), "").values())[:NUM_PEER_SENTENCES]


def setup_peer(sentences: list[str]) -> Workload:
    """Return a workload that phonemizes `sentences` with their language's peer."""
    phonemize_fn = _load_pypinyin() if has_han(sentences[0]) else _load_g2p_en()
    return lambda: list(map(phonemize_fn, sentences))


def build_benchmarks(experiment: Experiment, temp_dir: Path) -> Iterator[Benchmark]:
    """Yield one comparison per language. The peer phonemizes only NUM_PEER_SENTENCES sentences."""
    texts = experiment.load_data_dir(experiment.train_set).text or {}
    languages = experiment.get_languages(experiment.train_set)
    peer_fraction = NUM_PEER_SENTENCES / NUM_SENTENCES
    for language, peer_name in PEER_BY_LANGUAGE.items():
        sentences = _extend_by_splicing([text for key, text in texts.items() if languages[key] == language])
        peer_options = {"sentences": sentences[:NUM_PEER_SENTENCES]}
        implementations = [
            Implementation("istp", setup_istp, {"sentences": sentences}),
            Implementation(peer_name, setup_peer, peer_options, peer_fraction, required_module=peer_name),
        ]
        yield Benchmark(
            f"G2P of {NUM_SENTENCES:,} sentences, {language}",
            implementations,
            lambda phones, outputs: {"error_rate": compute_error_rate(phones, outputs["istp"])},
            "{error_rate:.2f}% of phones differ from istp's",
        )


def _load_g2p_en() -> PhonemizeFn:
    with patch("nltk.download"):
        from g2p_en import g2p

    g2p.cmudict = SimpleNamespace(dict=lambda: {word: [phones.split()] for word, phones in load_cmudict().items()})
    g2p.pos_tag = lambda words: [(word, "NN") for word in words]
    converter = g2p.G2p()
    return lambda text: [phone for phone in converter(text) if phone[0].isalpha()]


def _load_pypinyin() -> PhonemizeFn:
    from pypinyin import Style, lazy_pinyin
    from pypinyin.contrib.tone_convert import to_finals_tone3, to_initials

    @cache
    def split_syllable(syllable: str) -> list[str]:
        initial = to_initials(syllable)
        final = to_finals_tone3(syllable, neutral_tone_with_five=True)
        return [phone for phone in (initial, final) if phone]

    def phonemize_text(text: str) -> list[str]:
        syllables = lazy_pinyin(text.replace(" ", ""), Style.TONE, errors="ignore")
        return [phone for syllable in syllables for phone in split_syllable(syllable)]

    return phonemize_text


def _extend_by_splicing(sentences: list[str]) -> list[str]:
    """Return NUM_SENTENCES sentences: `sentences`, then splices of one's first half and another's second half."""
    rng = random.Random(0)
    separator = "" if has_han(sentences[0]) else " "
    token_lists = [sentence.split() if separator else list(sentence) for sentence in sentences]
    extended_sentences = sentences[:NUM_SENTENCES]
    while len(extended_sentences) < NUM_SENTENCES:
        first, second = rng.choices(token_lists, k=2)
        extended_sentences.append(separator.join(first[: len(first) // 2] + second[len(second) // 2 :]))
    return extended_sentences
