"""Forced phone alignments and F0 contours, which are computed from the audio without any tokenizer."""

import logging
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from istp_cli.audio.f0 import compute_relative_f0
from istp_cli.audio.forced_aligner import ForcedAligner
from istp_cli.audio.mfcc import compute_mfcc
from istp_cli.evaluation.cache import ArrayCache
from istp_cli.evaluation.dataset import Corpus, build_phone_set
from istp_cli.evaluation.parallel import run_jobs
from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.sources import compute_audio_fingerprint
from istp_cli.text.phone_ids import PhoneSet

logger = logging.getLogger(__name__)

ALIGNER_TRAIN_SECONDS = 1800
UTTERANCES_PER_JOB = 128
MIN_VOICED_FRAMES = 2


class PhoneAlignment(NamedTuple):
    """One utterance's phone alignment and F0 contour, in frames of 20 ms."""

    phone_ids: np.ndarray
    """`(phones,)`: the transcript."""
    phone_indices: np.ndarray
    """`(frames,)`: an index into `phone_ids`, or -1 in silence."""
    f0_semitones: np.ndarray
    """`(frames,)`: NaN where unvoiced."""

    @property
    def frame_phone_ids(self) -> np.ndarray:
        """`(frames,)`: the phone id, or 0 in silence."""
        return np.where(self.phone_indices < 0, 0, self.phone_ids[self.phone_indices])

    def compute_phone_prosody(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each phone's center frame, log duration and mean F0 (NaN if unvoiced), each `(phones,)`."""
        (speech_frames,) = (self.phone_indices >= 0).nonzero()
        voiced_frames = speech_frames[~np.isnan(self.f0_semitones[speech_frames])]
        durations = np.bincount(self.phone_indices[speech_frames])
        voiced_counts = np.bincount(self.phone_indices[voiced_frames], minlength=len(durations))
        f0_sums = np.bincount(self.phone_indices[voiced_frames], self.f0_semitones[voiced_frames], len(durations))
        mean_f0 = f0_sums / np.where(voiced_counts < MIN_VOICED_FRAMES, np.nan, voiced_counts)
        center_frames = np.bincount(self.phone_indices[speech_frames], speech_frames + 0.5) / durations
        return center_frames, np.log(durations), mean_f0


def align_corpora(corpora: Sequence[Corpus], array_cache: ArrayCache, seed: int) -> list[dict[str, PhoneAlignment]]:
    """Return, for each corpus, the alignment of every utterance that has enough frames for its phones.

    Args:
        corpora: Corpora of one language. The aligner is trained on the first that is not empty.
        array_cache: Stores the alignments.
        seed: The seed for sampling the aligner's training data.
    """
    phone_set = build_phone_set(corpora)
    first_nonempty = next((corpus for corpus in corpora if corpus.items), corpora[0])
    train_corpus = first_nonempty.sample_utterances(ALIGNER_TRAIN_SECONDS, seed)
    # Trained at the first cache miss, if there is one.
    get_aligner = cache(partial(_train_aligner, train_corpus, phone_set))

    def align_corpus(corpus: Corpus) -> dict[str, np.ndarray]:
        logger.info(f"computing phone alignments and F0 for {corpus.name} ({corpus.language})")
        keys = list(corpus.items)
        if not keys or (aligner := get_aligner()) is None:
            return {}
        shards = [
            corpus.select_keys(keys[start : start + UTTERANCES_PER_JOB])
            for start in range(0, len(keys), UTTERANCES_PER_JOB)
        ]
        jobs = {index: partial(_align_shard, shard, phone_set, aligner) for index, shard in enumerate(shards)}
        return {key: rows for output in run_jobs("aligning", jobs).values() for key, rows in output.items()}

    alignments = []
    for corpus in corpora:
        cache_key = [phone_set.phones, _get_cache_key(train_corpus), _get_cache_key(corpus)]
        arrays = array_cache.load_or_compute("annotation", cache_key, partial(align_corpus, corpus))
        alignments.append(
            {
                key: PhoneAlignment(phone_set.encode(item.phones), rows[0].astype(np.intp), rows[1])
                for key, item in corpus.items.items()
                if (rows := arrays.get(key)) is not None
            }
        )
    return alignments


def _train_aligner(corpus: Corpus, phone_set: PhoneSet) -> ForcedAligner | None:
    examples = [(features, phone_ids) for _, _, features, phone_ids in _read_alignable_utterances(corpus, phone_set)]
    if not examples:
        return None
    features, phone_ids = zip(*examples, strict=True)
    return ForcedAligner.train(features, phone_ids, len(phone_set))


def _align_shard(corpus: Corpus, phone_set: PhoneSet, aligner: ForcedAligner) -> dict[str, np.ndarray]:
    """Return `(2, frames)` for each alignable utterance: phone indices, and F0 in semitones."""
    examples = [
        (key, compute_relative_f0(samples), features, phone_ids)
        for key, samples, features, phone_ids in _read_alignable_utterances(corpus, phone_set)
    ]
    if not examples:
        return {}
    keys, f0_contours, features, phone_ids = zip(*examples, strict=True)
    rows = zip(aligner.align(features, phone_ids), f0_contours, strict=True)
    return {key: np.array(row, np.float32) for key, row in zip(keys, rows, strict=True)}


def _read_alignable_utterances(
    corpus: Corpus, phone_set: PhoneSet
) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the key, samples, MFCCs and phone ids of each utterance with enough frames for its phones."""
    for utterance, samples in read_audio(item.utterance for item in corpus.items.values()):
        features = compute_mfcc(samples)
        phone_ids = phone_set.encode(corpus.items[utterance.key].phones)
        if ForcedAligner.can_align(len(features), len(phone_ids)):
            yield utterance.key, samples, features, phone_ids


def _get_cache_key(corpus: Corpus) -> object:
    items = corpus.items.values()
    return compute_audio_fingerprint([item.utterance for item in items]), [item.phones for item in items]
