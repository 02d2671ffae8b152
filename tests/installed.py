"""Environments that have only some of the installed packages, and cost no second install.

`python -m tests.installed FOLDER` links the product's declared dependencies into that site-packages.
"""

import sys
import sysconfig
import tomllib
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SITE_PACKAGES = Path(sysconfig.get_path("purelib"))


def installed_with(requirements):
    """The names of these distributions, and of all that they need."""
    names, pending = set(), [Requirement(each) for each in requirements]
    while pending:
        wanted = pending.pop()
        if (name := canonicalize_name(wanted.name)) not in names or wanted.extras:
            names.add(name)
            for needed in map(Requirement, distribution(name).requires or ()):
                extras = wanted.extras or {""}
                if not needed.marker or any(needed.marker.evaluate({"extra": each}) for each in extras):
                    pending.append(needed)
    return names


def link(requirements, folder):
    entries = {file.parts[0] for name in installed_with(requirements) for file in distribution(name).files}
    for name in entries - {"..", "__pycache__"}:
        (folder / name).symlink_to(SITE_PACKAGES / name)


if __name__ == "__main__":
    link(PROJECT["project"]["dependencies"], Path(sys.argv[1]))
