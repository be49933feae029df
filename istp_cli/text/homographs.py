"""Disambiguation of homographs such as "record" and "live", whose pronunciation depends on the part of speech.

g2p_en uses NLTK's tagger, which needs a download. These rules use the neighboring words instead.
"""

from collections.abc import Sequence
from functools import cache

from istp_cli.text.lexicon import DATA_DIR, read_lexicon
from istp_cli.text.phone_set import Pronunciation


def _parse_words(words: str) -> frozenset[str]:
    return frozenset(words.split())


_AUXILIARIES = _parse_words(
    "will would shall should can could may might must cannot do does did don't doesn't didn't won't wouldn't can't "
    "couldn't shouldn't"
)
_PLAIN_VERB_CUES = _AUXILIARIES | _parse_words(
    "to i we you they who i'll we'll you'll he'll she'll they'll please let's"
)
_S_VERB_CUES = _parse_words("he she it who")
_NOUN_CUES = _parse_words(
    "a an the my your his her its our their no any every some these those of at in on for with by from"
)
_FREQUENCY_ADVERBS = _parse_words("never always often sometimes usually seldom rarely frequently regularly")
_ADVERBS = _FREQUENCY_ADVERBS | _parse_words(
    "not also just still now then even ever already really simply kindly quickly slowly carefully gently firmly "
    "strongly actually finally generally normally easily safely properly immediately only all both first"
)
_CONJUNCTIONS = _parse_words("and or but")
_COPULAS = _parse_words("am is are was were be been it's that's he's she's i'm we're you're they're isn't wasn't")
_DEGREE_ADVERBS = _parse_words("how so too very as quite")
_OBJECT_STARTS = _parse_words(
    "a an the my your his her its our their this these those me him it us them yourself everything some"
)
_PARTICLES = _parse_words("up down off out")
_PAST_READ = ("R", "EH1", "D")


@cache
def load_homographs() -> dict[str, tuple[Pronunciation, Pronunciation]]:
    """Return each homograph's pronunciation as a verb, and as a noun or adjective."""
    return {
        word: (tuple(phones[: phones.index("|")]), tuple(phones[phones.index("|") + 1 :]))
        for word, phones in read_lexicon(DATA_DIR / "homographs.txt").items()
    }


def select_homograph_reading(words: Sequence[str], index: int) -> Pronunciation | None:
    """Return a homograph's pronunciation, or None where its neighbors give no cue.

    Args:
        words: Consecutive lower-case words.
        index: The index of the homograph in `words`.
    """
    word = words[index]
    cue_index = index - 1
    while cue_index >= 0 and words[cue_index] in _ADVERBS:
        cue_index -= 1
    previous_word = words[cue_index] if cue_index >= 0 else ""
    next_word = words[index + 1] if index + 1 < len(words) else ""
    verb_phones, noun_phones = load_homographs()[word]
    has_s_ending = word.endswith("s") and not word.endswith("ss")
    if not has_s_ending and _is_inverted_question(words, cue_index):
        return verb_phones
    if word == "read":
        # Both readings are verbs: the present tense needs a cue, or the start of an imperative.
        return verb_phones if not previous_word or previous_word in _PLAIN_VERB_CUES else _PAST_READ
    if previous_word in (_S_VERB_CUES if has_s_ending else _PLAIN_VERB_CUES):
        return verb_phones
    if previous_word in _NOUN_CUES or (
        previous_word in _DEGREE_ADVERBS and word == "close" and next_word not in ("your", "it")
    ):
        return noun_phones
    # A direct object marks a verb, unless a noun phrase is open: "the old record the band made".
    if next_word in _OBJECT_STARTS and (
        cue_index < 1 or previous_word in _CONJUNCTIONS or words[cue_index - 1] not in _NOUN_CUES
    ):
        return None if previous_word in _COPULAS else verb_phones
    is_imperative = (
        not previous_word and not has_s_ending and (next_word in _PARTICLES or (word == "use" and next_word != "of"))
    )
    follows_frequency_adverb = index > 0 and words[index - 1] in _FREQUENCY_ADVERBS and previous_word not in _COPULAS
    return verb_phones if is_imperative or follows_frequency_adverb else None


def _is_inverted_question(words: Sequence[str], subject_index: int) -> bool:
    """Return whether an auxiliary precedes the subject, as in "can she read"."""
    return subject_index > 0 and words[subject_index] in ("he", "she") and words[subject_index - 1] in _AUXILIARIES
