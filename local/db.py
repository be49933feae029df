"""Access to the corpus directories that db.sh sets."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from script import CorpusError


@contextmanager
def use_corpus_dir(variable: str, value: str) -> Iterator[Path]:
    """Yield a corpus's directory, and add the db.sh variable to any CorpusError raised while it is read.

    Args:
        variable: The variable's name, such as LIBRISPEECH.
        value: Its value. An empty value is an error.
    """
    location_hint = "in db.sh or in the environment"
    if not value:
        raise CorpusError(f"this preset needs the corpus {variable}. Set {variable} to its directory, {location_hint}.")
    try:
        yield Path(value)
    except CorpusError as error:
        raise CorpusError(f"{error}\n{variable} is {value}; set it {location_hint}.") from None
