"""The fixtures of each stored format, and whether an installation serves what they once served."""

import gzip
import json
import subprocess
import tarfile
from functools import cache
from pathlib import Path

import pytest

from tests.service.api import fact, ok
from tests.service.live import answering
from tests.service.servers import program

VERSIONS = (1, 2, 3)
DATA, DUMP, EXPECTED = "data.tar.xz", "postgresql.sql.gz", "expected.json.gz"
MODEL = "tiny"
SECRET = "fp_only-for-the-fixtures"
COUNTRIES = ["France", "Peru", "Japan", "Spain", "Egypt"]


def file(name, version):
    return Path(__file__).parent / f"format-{version}" / name


@cache
def expected(version=1):
    return json.loads(gzip.decompress(file(EXPECTED, version).read_bytes()))


def unpacked(folder, version=1):
    with tarfile.open(file(DATA, version)) as archive:
        archive.extractall(folder, filter="data")
    return folder


def loaded_dump(postgres, version=1):
    url = postgres.new_database()
    command = [program("psql"), "--quiet", "--no-psqlrc", "--set=ON_ERROR_STOP=1", url]
    dump = gzip.decompress(file(DUMP, version).read_bytes())
    subprocess.run(command, input=dump, stdout=subprocess.DEVNULL, check=True)
    return url


def installed(site):
    site.api.headers["Authorization"] = f"Bearer {SECRET}"
    return site


def answers(site, refs):
    """Each revision's next token for each country, with its log-probability."""
    body = {"prompt": [fact(country)["prompt"] for country in COUNTRIES], "max_tokens": 1, "logprobs": 0}
    with answering(site):
        replies = {ref: ok(site.api.post("/v1/completions", json=body | {"model": ref})) for ref in refs}
    return {
        ref: [[choice["text"], choice["logprobs"]["token_logprobs"][0]] for choice in reply["choices"]]
        for ref, reply in replies.items()
    }


def assert_serves_the_same(site, version=1):
    answered = expected(version)["answers"]
    for path, then in expected(version)["replies"].items():
        assert list(differences(then, ok(site.api.get(path)), path)) == []
    # Another CPU rounds otherwise.
    for ref, now in answers(site, answered).items():
        assert now == [[text, pytest.approx(score, abs=1e-3)] for text, score in answered[ref]]


def differences(then, now, path=""):
    """A reply may gain fields, and its sentences may be reworded."""
    if isinstance(then, dict) and isinstance(now, dict):
        for name in then.keys() - {"message"}:
            yield from differences(then[name], now.get(name, "(absent)"), f"{path}.{name}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{path}.{index}")
    elif then != now:
        yield f"{path} was {then!r}, and is {now!r}"
