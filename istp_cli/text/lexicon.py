"""Kaldi's lexicon.txt and lexiconp.txt: a word and its phones on each line."""

import re
from pathlib import Path

from istp_cli.errors import TableError
from istp_cli.kaldi.tables import read_rows
from istp_cli.text.phone_set import PHONES

DATA_DIR = Path(__file__).parent / "data"

_COMMENT_PREFIXES = ("#", "//", ";;")
_TRAILING_COMMENT = re.compile(r"(?:^|\s)(?://|;).*|#.*")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:[.,][0-9]*)*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


def read_lexicon(path: Path | str) -> dict[str, list[str]]:
    """Return each word's first pronunciation. Comments, and counts or probabilities beside the phones, are ignored.

    Args:
        path: A UTF-8 text file.
    """
    lexicon: dict[str, list[str]] = {}
    for line_number, word, pronunciation in read_rows(path):
        fields = _TRAILING_COMMENT.sub("", pronunciation).split()
        indices = [index for index, field in enumerate(fields) if not _NUMBER.fullmatch(field)]
        phones = [fields[index] for index in indices]
        # The CMU dictionary has entries such as "#HASH-MARK", which only their phones tell from a comment line.
        if word.startswith(_COMMENT_PREFIXES) and not (phones and set(phones) <= set(PHONES)):
            continue
        if not phones:
            raise TableError(f"{path}:{line_number}: the word {word!r} has no phones. Add them, or remove the line.")
        if indices[-1] - indices[0] >= len(indices):
            raise TableError(
                f"{path}:{line_number}: the word {word!r} has a number between its phones. "
                "Attach a tone or stress digit to its phone, as in a3 or AH0."
            )
        lexicon.setdefault(word, phones)
    return lexicon
