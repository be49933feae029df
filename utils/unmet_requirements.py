"""Print the requirements of istp and the given extras that this Python lacks. Fail if it lacks istp itself."""

import configparser
import sys
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

import istp_cli


def read_requirements(extras: list[str]) -> list[Requirement]:
    """Return the requirements of istp and of its `extras`."""
    lines = metadata.requires("istp") or []
    # An editable install's metadata can be stale, so a checkout's setup.cfg takes precedence.
    setup_config = configparser.ConfigParser()
    if setup_config.read(Path(istp_cli.__file__).parents[1] / "setup.cfg", encoding="utf-8"):
        requirement_lists = [
            setup_config["options"]["install_requires"],
            *(setup_config["options.extras_require"][name] for name in extras),
        ]
        lines = "\n".join(requirement_lists).splitlines()
    return [
        requirement
        for requirement in map(Requirement, filter(None, lines))
        if not requirement.marker or any(requirement.marker.evaluate({"extra": name}) for name in ["", *extras])
    ]


def is_satisfied(requirement: Requirement) -> bool:
    """Return whether an installed distribution satisfies `requirement`."""
    try:
        return requirement.specifier.contains(metadata.version(requirement.name), prereleases=True)
    except metadata.PackageNotFoundError:
        return False


if __name__ == "__main__":
    for requirement in read_requirements(sys.argv[1:]):
        if not is_satisfied(requirement):
            requirement.marker = None
            print(requirement)
