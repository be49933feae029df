"""Kaldi's table specifiers (rspecifiers and wspecifiers): `scp:a.scp`, `ark,t:-`, `ark,scp:a.ark,a.scp`."""

import re
from dataclasses import dataclass
from pathlib import Path

from istp_cli.errors import TableError

# Kaldi's options for ordering, flushing and permissive reading are accepted and ignored.
_KNOWN_OPTIONS = {"ark", "scp", "t", "b", "s", "ns", "cs", "ncs", "o", "no", "p", "np", "f", "nf", "bg"}
_SYNTAX_HINT = "Write it as scp:a.scp, ark:a.ark, ark,t:a.txt, ark,scp:a.ark,a.scp, or the path of a text table."


@dataclass(frozen=True)
class TableSpecifier:
    """A parsed specifier.

    Attributes:
        ark_path: The ark or text table, `-` for a standard stream, or "" if there is none.
        scp_path: The scp, or "" if there is none.
        is_text: Whether output is written as text.
        is_bare_path: Whether the specifier was a path with no prefix, which is read as `ark,t:PATH`.
    """

    ark_path: str = ""
    scp_path: str = ""
    is_text: bool = False
    is_bare_path: bool = False

    @classmethod
    def parse(cls, spec: str | Path) -> "TableSpecifier":
        """Parse `spec`, a specifier or a path. Invalid syntax and commands raise `TableError`."""
        prefix, separator, path_list = str(spec).partition(":")
        options = [option.strip() for option in prefix.split(",")]
        file_types = [option for option in options if option in ("ark", "scp")]
        is_bare_path = not (separator and file_types) or "/" in prefix
        if is_bare_path:
            file_types = ["ark"]
            options = ["t"]
            path_list = str(spec)
        if unknown_options := sorted(set(options) - _KNOWN_OPTIONS):
            raise TableError(f"{spec}: {unknown_options[0]!r} is not a specifier option. {_SYNTAX_HINT}")
        if path_list.strip().endswith("|") or path_list.strip().startswith("|"):
            raise TableError(
                f"{spec}: commands run only from wav.scp.\n"
                "Use a shell pipe with ark:-, or name a gzip file directly, as in ark:ali.1.gz"
            )
        paths = [path_list]
        if len(file_types) > 1:
            # Directory names may contain commas too. The first path then ends at its suffix.
            paths = re.split("," if path_list.count(",") == 1 else rf"(?<=\.{file_types[0]}),", path_list)
        if len(paths) != len(file_types) or len(set(file_types)) != len(file_types) or not all(paths):
            raise TableError(f"{str(spec)!r} is not a valid table specifier. {_SYNTAX_HINT}")
        paths_by_type = dict(zip(file_types, paths, strict=True))
        return cls(paths_by_type.get("ark", ""), paths_by_type.get("scp", ""), "t" in options, is_bare_path)
