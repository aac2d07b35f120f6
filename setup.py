"""The metadata is in pyproject.toml. This puts the configs where mim looks for them."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithConfigs(build_py):
    def run(self) -> None:
        super().run()
        shutil.copytree(
            "configs",
            Path(self.build_lib, "mmdet_points", ".mim", "configs"),
            ignore=shutil.ignore_patterns("__pycache__"),
            dirs_exist_ok=True,
        )


setup(cmdclass={"build_py": BuildWithConfigs})
