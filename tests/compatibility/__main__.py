"""Remakes the fixtures of version 1, so that what was added since is held to as well."""

import argparse
import json
import sys
from pathlib import Path

from tests.compatibility import breaks
from tests.compatibility.surfaces import SURFACES

FIXTURES = Path(__file__).with_name("v1")


def frozen(name):
    return json.loads((FIXTURES / f"{name}.json").read_text("utf-8"))


def main():
    arguments = argparse.ArgumentParser("python -m tests.compatibility", description=__doc__)
    arguments.add_argument("--force", action="store_true", help="even if that breaks version 1")
    forced = arguments.parse_args().force
    current = {name: make() for name, make in SURFACES.items()}
    found = (
        []
        if forced
        else [each for name in current for each in breaks.between(name, frozen(name), current[name])]
    )
    if found:
        sys.exit("\n".join([*found, "These break version 1, so nothing was written."]))
    for name, surface in current.items():
        (FIXTURES / f"{name}.json").write_text(_lines(surface, 3 if name == "openapi" else 1) + "\n", "utf-8")


def _lines(value, depth):
    """JSON with a line for each route, schema or name, so that a diff shows which one changed."""
    if depth == 0 or not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return "{\n" + ",\n".join(f"{json.dumps(k)}: {_lines(v, depth - 1)}" for k, v in value.items()) + "\n}"


if __name__ == "__main__":
    main()
