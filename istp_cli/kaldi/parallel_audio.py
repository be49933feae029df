"""Decoding audio in threads, ahead of a consumer such as a GPU. libsndfile and soxr release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby, islice

import numpy as np

from istp_cli.errors import AudioError
from istp_cli.kaldi.audio import read_audio
from istp_cli.kaldi.utterance import Utterance

_MIN_TASK_UTTERANCES = 4
_PREFETCHED_TASKS_PER_THREAD = 2

_ReadResult = tuple[Utterance, np.ndarray | AudioError]


def read_audio_in_parallel(
    utterances: Iterable[Utterance], num_threads: int, on_error: Callable[[Utterance, AudioError], None] | None = None
) -> Iterator[tuple[Utterance, np.ndarray]]:
    """Yield what `read_audio` does, in the same order.

    Args:
        utterances: The utterances. Consecutive segments of a recording are decoded together.
        num_threads: The number of decoding threads. With 1, the calling thread decodes.
        on_error: If given, an unreadable utterance is passed to it and skipped, instead of raising.
    """
    if num_threads == 1:
        yield from read_audio(utterances, on_error=on_error)
        return
    executor = ThreadPoolExecutor(num_threads)
    try:
        submissions = (executor.submit(_read_task, task) for task in _split_into_tasks(utterances))
        futures: deque[Future[list[_ReadResult]]] = deque(
            islice(submissions, _PREFETCHED_TASKS_PER_THREAD * num_threads)
        )
        while futures:
            for utterance, result in futures.popleft().result():
                if not isinstance(result, AudioError):
                    yield utterance, result
                elif on_error:
                    on_error(utterance, result)
                else:
                    raise result
            futures.extend(islice(submissions, 1))
    finally:
        executor.shutdown(cancel_futures=True)


def _split_into_tasks(utterances: Iterable[Utterance]) -> Iterator[list[Utterance]]:
    task: list[Utterance] = []
    for _, segments in groupby(utterances, lambda utterance: utterance.source):
        task += segments
        if len(task) >= _MIN_TASK_UTTERANCES:
            yield task
            task = []
    if task:
        yield task


def _read_task(utterances: list[Utterance]) -> list[_ReadResult]:
    results: list[_ReadResult] = []
    for result in read_audio(utterances, on_error=lambda utterance, error: results.append((utterance, error))):
        results.append(result)
    return results
