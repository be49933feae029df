"""Copies the recipes into the package, because a wheel can contain neither links nor files outside its packages."""

import shutil
import sys
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT))

from istp_cli.utils.recipes import PACKAGE_DATA_DIR, copy_files, list_distributed_files  # noqa: E402


class BuildWithRecipes(build_py):
    """A build_py that adds the recipes' files to the built package."""

    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            output_dir = Path(self.build_lib) / "istp_cli" / PACKAGE_DATA_DIR
            shutil.rmtree(output_dir, ignore_errors=True)
            copy_files(list_distributed_files(ROOT), ROOT, output_dir)

    def get_source_files(self) -> list[str]:
        """Return the files of the sdist."""
        return [*super().get_source_files(), *(str(path.relative_to(ROOT)) for path in list_distributed_files(ROOT))]


setup(cmdclass={"build_py": BuildWithRecipes})
