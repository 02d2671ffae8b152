import json
import re

import pytest

from benchmarks import tables
from factpatch.app.settings import Settings
from factpatch.models.lm.architectures import ARCHITECTURES, WRAPPERS
from tests.docs.manual import PAGES, README, ROOT, prose, read


def links(page):
    """The file and the anchor of each link within the project."""
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page.resolve(), anchor


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in links(page):
        assert file.exists()
        assert not anchor or anchor in anchors(file)


def test_the_readme_lists_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {file for file, _ in links(README)}


def test_the_manual_stays_short():
    assert sum(len(read(page).split()) for page in PAGES) < 15_000


def test_every_setting_and_architecture_is_named():
    named = set(re.findall(r"`(\w+)`", "".join(map(prose, PAGES))))
    assert {name.upper() for name in Settings.model_fields} | {*ARCHITECTURES, *WRAPPERS} <= named


def test_the_benchmarks_page_shows_every_figure_file_as_it_is():
    page = read(tables.PAGE)
    assert tables.redrawn(page) == page, "run python -m benchmarks.tables"
    for file in tables.FIGURES.iterdir():
        assert f"<!--figures:{file.stem}-->" in page
        for run in json.loads(read(file))["runs"]:
            assert (ROOT / "benchmarks" / f"{run['command'].split()[0]}.py").exists()


def test_the_readmes_figures_are_those_of_the_benchmarks_page():
    def decimals(text):
        return set(re.findall(r"\d+\.\d+", text))

    quoted = decimals(read(README).partition("## Figures")[2].partition("\n## ")[0])
    assert quoted and quoted <= decimals(read(tables.PAGE))


def test_a_kept_run_replaces_that_of_the_same_command_and_joins_the_others(tmp_path):
    for command, score in (("toy", 1), ("toy --more", 2), ("toy", 3)):
        run = {"command": command, "machine": "a CPU", "arguments": "/home/ada", "rows": [{"score": score}]}
        with (tmp_path / "toy.jsonl").open("a") as log:
            print(json.dumps(run), file=log)
        tables.keep("toy", tmp_path, tmp_path)
    page = tables.redrawn("<!--figures:toy-->\nstale\n<!--end-->", tmp_path)
    assert "| score |\n|---|\n| 3 |\n| 2 |\n" in page and "- `toy`, `toy --more`, on a CPU" in page
    assert "stale" not in page and "/home/ada" not in read(tmp_path / "toy.json")


def test_a_column_that_no_row_has_is_named(tmp_path):
    figure = {"columns": {"renamed": "Score"}, "runs": [{"command": "toy", "rows": [{"score": 1}]}]}
    (tmp_path / "toy.json").write_text(json.dumps(figure))
    with pytest.raises(ValueError, match="renamed"):
        tables.redrawn("<!--figures:toy-->\n<!--end-->", tmp_path)
