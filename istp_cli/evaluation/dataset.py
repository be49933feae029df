"""Evaluation corpora, and their train/test splits for the probes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from istp_cli.kaldi.data_dir import DataDir
from istp_cli.kaldi.utterance import Utterance
from istp_cli.metrics.consistency import normalize_group_text
from istp_cli.text.phone_ids import PhoneSet
from istp_cli.utils.keys import group_keys_by_value, sample_keys, shuffle_keys

# The memory of the probes and of the aligner is quadratic in the utterance length.
MAX_PROBE_SECONDS = 60
MAX_PROBE_SPEAKERS = 100
TEST_FRACTION = 0.3


@dataclass(frozen=True)
class CorpusItem:
    """One utterance with its duration and labels."""

    utterance: Utterance
    seconds: float
    speaker: str
    text: str
    phones: list[str]

    @property
    def sentence(self) -> str:
        """The normalized transcript, which is equal for all readings of one sentence."""
        return normalize_group_text(self.text)

    @property
    def chapter(self) -> str:
        """The recording id if the utterance is a segment, and otherwise the directory of its audio file."""
        is_segment = self.utterance.recording != self.utterance.key and self.utterance.end is not None
        return self.utterance.recording if is_segment else str(PurePath(self.utterance.source).parent)


@dataclass(frozen=True)
class Corpus:
    """The utterances of the set `name` in one language, by utterance key."""

    name: str
    language: str
    items: dict[str, CorpusItem]

    @property
    def seconds(self) -> dict[str, float]:
        return {key: item.seconds for key, item in self.items.items()}

    @property
    def total_seconds(self) -> float:
        return sum(self.seconds.values())

    @property
    def speakers(self) -> dict[str, str]:
        return {key: item.speaker for key, item in self.items.items()}

    @property
    def speaker_ids(self) -> set[str]:
        return {item.speaker for item in self.items.values()}

    @property
    def texts(self) -> dict[str, str]:
        return {key: item.text for key, item in self.items.items()}

    @property
    def sentences(self) -> set[str]:
        return {item.sentence for item in self.items.values()}

    def select_keys(self, keys: Iterable[str]) -> "Corpus":
        """Return the subset with the utterances `keys`, sorted by key."""
        return replace(self, items={key: self.items[key] for key in sorted(keys)})

    def select_probe_utterances(self) -> "Corpus":
        """Return the subset that has phones and lasts at most MAX_PROBE_SECONDS."""
        return self.select_keys(
            key for key, item in self.items.items() if item.phones and item.seconds <= MAX_PROBE_SECONDS
        )

    def sample_utterances(self, budget_seconds: float, seed: int) -> "Corpus":
        """Return a random subset of about `budget_seconds` in total, determined by `seed`."""
        return self.select_keys(sample_keys(self.seconds, budget_seconds, seed))

    def exclude_overlap(self, other_corpora: Sequence["Corpus"]) -> "Corpus":
        """Return the subset that has no speaker and no sentence in common with `other_corpora`."""
        speakers = {speaker for corpus in other_corpora for speaker in corpus.speaker_ids}
        sentences = {sentence for corpus in other_corpora for sentence in corpus.sentences}
        return self.select_keys(
            key for key, item in self.items.items() if item.speaker not in speakers and item.sentence not in sentences
        )


def build_corpora(
    set_name: str,
    data_dir: DataDir,
    languages: Mapping[str, str],
    seconds: Mapping[str, float],
    phones: Mapping[str, list[str]],
) -> dict[str, Corpus]:
    """Return one corpus per language.

    Args:
        set_name: The name of each corpus.
        data_dir: The audio, speakers and transcripts.
        languages: The language by utterance key.
        seconds: The duration by utterance key.
        phones: The phones by utterance key. Only these utterances are included.
    """
    texts = data_dir.text or data_dir.phones or {}
    utterances = {utterance.key: utterance for utterance in data_dir.utterances}
    corpora = {}
    for language, keys in group_keys_by_value({key: languages[key] for key in sorted(phones)}).items():
        items = {
            key: CorpusItem(utterances[key], seconds[key], data_dir.utt2spk[key], texts[key], phones[key])
            for key in keys
        }
        corpora[language] = Corpus(set_name, language, items)
    return corpora


def build_phone_set(corpora: Iterable[Corpus]) -> PhoneSet:
    """Return the inventory of the phones that occur in `corpora`."""
    return PhoneSet(sorted({phone for corpus in corpora for item in corpus.items.values() for phone in item.phones}))


def split_by_speaker(corpus: Corpus, seed: int) -> tuple[Corpus, Corpus]:
    """Return train and test subsets of `corpus` with disjoint speakers and sentences, determined by `seed`."""
    test_speakers = _sample_test_fraction(corpus.speaker_ids, seed)
    test = corpus.select_keys(key for key, item in corpus.items.items() if item.speaker in test_speakers)
    train = corpus.select_keys(corpus.items.keys() - test.items.keys())
    # If every speaker reads the same sentences, most of them must be reserved for training.
    common_sentences = test.sentences & train.sentences
    train_sentences = common_sentences - _sample_test_fraction(common_sentences, seed)
    test = test.select_keys(key for key, item in test.items.items() if item.sentence not in train_sentences)
    return train.exclude_overlap([test]), test


def split_by_chapter(corpus: Corpus, train_seconds: float, seed: int) -> tuple[Corpus, Corpus]:
    """Return train and test subsets with the same speakers, disjoint sentences and, if possible, disjoint chapters.

    Args:
        corpus: The corpus to split. At most MAX_PROBE_SPEAKERS of its speakers are used.
        train_seconds: The training budget per speaker. The test budget is half of it.
        seed: The seed of all sampling.
    """
    keys_by_speaker = group_keys_by_value(corpus.speakers)
    speakers = shuffle_keys((speaker for speaker, keys in keys_by_speaker.items() if len(keys) > 1), seed)
    fallback_sentences = _sample_test_fraction(corpus.sentences, seed)
    speaker_splits = []
    for speaker in speakers[:MAX_PROBE_SPEAKERS]:
        speaker_corpus = corpus.select_keys(keys_by_speaker[speaker])
        test = speaker_corpus.select_keys(_select_test_keys(speaker_corpus, fallback_sentences))
        train = speaker_corpus.select_keys(speaker_corpus.items.keys() - test.items.keys())
        speaker_splits.append((train, test.sample_utterances(train_seconds / 2, seed)))

    test_sentences = {sentence for _, test in speaker_splits for sentence in test.sentences}
    train_keys: list[str] = []
    test_keys: list[str] = []
    for train, test in speaker_splits:
        train = train.select_keys(key for key, item in train.items.items() if item.sentence not in test_sentences)
        if train.items and test.items:
            train_keys += train.sample_utterances(train_seconds, seed).items
            test_keys += test.items
    return corpus.select_keys(train_keys), corpus.select_keys(test_keys)


def _select_test_keys(speaker_corpus: Corpus, fallback_sentences: set[str]) -> list[str]:
    """Hold out whole chapters of one speaker, or `fallback_sentences` if there is only one chapter."""
    keys_by_chapter = group_keys_by_value({key: item.chapter for key, item in speaker_corpus.items.items()})
    if len(keys_by_chapter) == 1:
        return [key for key, item in speaker_corpus.items.items() if item.sentence in fallback_sentences]
    # The largest chapter is always used for training.
    eligible_chapters = sorted(keys_by_chapter, key=lambda chapter: len(keys_by_chapter[chapter]))[:-1]
    test_chapters = eligible_chapters[-max(1, round(TEST_FRACTION * len(keys_by_chapter))) :]
    return [key for chapter in test_chapters for key in keys_by_chapter[chapter]]


def _sample_test_fraction(names: set[str], seed: int) -> set[str]:
    return set(shuffle_keys(names, seed)[: max(1, round(TEST_FRACTION * len(names)))])
