import csv
import datetime
import io
import json
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from factpatch.app.errors import Problem
from factpatch.app.intake import limits
from factpatch.app.intake.files import read_file
from factpatch.app.schemas.datasets import FileOptions

HEADER = ["ref", "prompt", "subject", "target"]
ROWS = [
    ["1", "Zürich, the city; it lies in", "Zürich", "Österreich"],
    ["2", 'The "agent"\nhas the number', "", "007"],
    ["3", "The set {1, 2} stands for", "", "1/2"],
]
FACTS = [{name: cell for name, cell in zip(HEADER, row, strict=True) if cell} for row in ROWS]
TITLED = [["Corrections, May"], [], HEADER, ROWS[0], ["", "", "", ""], *ROWS[1:]]


def table(rows=(HEADER, *ROWS), encoding="utf-8", **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue().encode(encoding)


def workbook(rows=(HEADER, *ROWS), formats=(), **sheets):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    for cell, form in dict(formats).items():
        book.active[cell].number_format = form
    for title, more in sheets.items():
        page = book.create_sheet(title)
        for row in more:
            page.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def document(value):
    return json.dumps(value, ensure_ascii=False).encode()


def read(content, name="a.csv", **options):
    return read_file(content, name, FileOptions(**options))


def items(content, name="a.csv", **options):
    contents = read(content, name, **options)
    assert not contents.bad_rows
    return [item.model_dump(exclude_defaults=True) for item in contents.items]


def refusal(content, name="a.csv", **options):
    with pytest.raises(Problem) as raised:
        read(content, name, **options)
    return raised.value.details


SAVED = {
    "plain.csv": table(),
    "semicolons.csv": table(delimiter=";"),
    "excel.csv": b"sep=|\r\n" + table(delimiter="|"),
    "tabs.tsv": table(delimiter="\t", lineterminator="\n"),
    "unicode.txt": table(encoding="utf-16", delimiter="\t"),
    "marked.CSV": table(encoding="utf-8-sig"),
    "windows.csv": table(encoding="cp1252"),
    "mac.csv": table(lineterminator="\r"),
    "titled.csv": table(TITLED),
    "joined.csv": table([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "named.csv": table([["ID", " Question", "Subject (optional)", "New Answer"], *ROWS]),
    "fenced.csv": b"```csv\n" + table() + b"```\n",
    "book.xlsx": workbook(),
    "titled.xlsx": workbook([["Notes"]], Facts=TITLED),
    "list.json": document(FACTS),
    "wide.json": json.dumps(FACTS, indent=2).encode("utf-16"),
    "wrapped.json": document({"version": 1, "facts": FACTS}),
    "by-id.json": document({fact["ref"]: {k: v for k, v in fact.items() if k != "ref"} for fact in FACTS}),
    "columns.json": document({name: [row[i] for row in ROWS] for i, name in enumerate(HEADER)}),
    "rows.json": document([HEADER, *ROWS]),
    "upper.jsonl": b"\r\n\r\n".join(document({k.upper(): v for k, v in fact.items()}) for fact in FACTS),
    "lines.json": b"\xef\xbb\xbf" + b"\n".join(map(document, FACTS)),
    "unnamed": document(FACTS),
}


@pytest.mark.parametrize("name", SAVED)
def test_the_facts_are_the_same_however_the_file_was_saved(name):
    assert items(SAVED[name], name) == FACTS


_cells = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r"), min_size=1, max_size=12)


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(_cells.filter(lambda text: text == text.strip()), st.sampled_from(",;\t"))
def test_any_target_stays_as_typed(target, separator):
    content = table([["prompt", "target"], ["It is", target]], delimiter=separator)
    assert items(content) == [{"prompt": "It is", "target": target}]


def test_a_row_that_happens_to_hold_a_benchmarks_names_is_no_header():
    rows = [["prompt", "target", "note", "who"], ["An image's text is in", "alt", "src", "Ada"]]
    assert items(table(rows)) == [{"prompt": "An image's text is in", "target": "alt"}]


def test_a_json_number_stays_as_written():
    assert items(b'{"prompt": "It costs", "target": 1.50}', "a.json")[0]["target"] == "1.50"


def test_a_tsv_without_quoting_keeps_its_quotes():
    assert items(b'prompt\ttarget\n"Help" is by\tQueen', "a.tsv")[0]["prompt"] == '"Help" is by'


@pytest.mark.parametrize(
    ("value", "form", "shown"),
    [
        (7, "000", "007"),
        (1889, "General", "1889"),
        (0.1 + 0.2, "General", "0.3"),
        (0.125, "0%", "13%"),
        (-1234.5, '"$"#,##0.00', "-$1,234.50"),
        (datetime.date(2024, 3, 5), "yyyy-mm-dd", "2024-03-05"),
        (datetime.date(2024, 3, 5), "d\\ mmmm\\ yyyy", "5 March 2024"),
    ],
)
def test_a_cell_is_read_as_it_is_shown(value, form, shown):
    assert items(workbook([["prompt", "target"], ["It is", value]], {"B2": form}))[0]["target"] == shown


def test_cells_that_excel_has_changed_are_bad_rows_only_in_columns_that_are_read():
    day = datetime.date(2024, 1, 2)
    rows = [["prompt", "target", "checked"], ["A", "a", day], ["B", day], ["C", "#N/A"], ["D", 10**17]]
    contents = read(workbook(rows, {"B3": "d-mmm", "C2": "d-mmm"}))
    assert [item.target for item in contents.items] == ["a"]
    assert contents.reading.ignored == ["checked"]
    for bad, (row, cause) in zip(
        contents.bad_rows, [(3, "date"), (4, "#N/A"), (5, "15 digits")], strict=True
    ):
        assert (bad.row, cause in bad.message) == (row, True)


def test_each_bad_row_has_its_number_and_its_cause():
    lines = ["Title", "", "prompt,subject,target", "Good,,a", "Empty,,", "Malibu is in,Mali,b", "Twice,,x"]
    lines += ["One, two,,c", "TWICE ,,y", "Good,,a", '"Open,,d', "Lost,,e"]
    contents = read("\n".join(lines).encode())
    causes = {
        5: "target is empty",
        6: "'Mali'",
        7: "row 9",
        8: "more cells",
        9: "row 7",
        11: "close each quote",
    }
    assert [bad.row for bad in contents.bad_rows] == list(causes)
    assert all(causes[bad.row] in bad.message for bad in contents.bad_rows)
    assert [item.prompt for item in contents.items] == ["Good", "Good", "Lost"]
    assert list(contents.row_numbers) == [4, 10, 12]
    assert not contents.reading.usable
    assert read("\n".join(lines).encode(), skip_bad_rows=True).reading.usable


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    st.lists(st.sampled_from(["P{},t", '"P{},t', 'P{},"t', '"P{}, too",t', '"P{}" x,t', "P{},"]), max_size=8)
)
def test_every_line_is_a_good_row_or_a_bad_one_whatever_its_quotes(forms):
    lines = [form.format(n) for n, form in enumerate(["P{},t", *forms], 2)]
    contents = read("\n".join(["prompt,target", *lines]).encode())
    good = [n for n, line in enumerate(lines, 2) if line in (f"P{n},t", f'"P{n}, too",t')]
    assert list(contents.row_numbers) == good
    assert [bad.row for bad in contents.bad_rows] == [n for n in range(2, len(lines) + 2) if n not in good]


def test_rows_between_two_stray_quotes_are_pointed_out():
    contents = read(b'prompt,target\nA,a\nB,"b\nC,c\nD,27"\nE,e')
    assert "look like rows, in row 3." in contents.reading.warnings[0]
    assert read(table()).reading.warnings == []


def test_values_outside_the_named_columns_are_listed():
    assert read(b"prompt,,target\nA,note,a").reading.ignored == ["column 2"]
    assert read(workbook([["prompt", "target"], ["A", "a", "note"]])).reading.ignored == ["column 3"]
    assert read(SAVED["wrapped.json"], "a.json").reading.ignored == ["version"]


def test_a_fault_in_json_lines_spoils_only_its_line():
    good = '{"prompt": "A", "target": "a"}'
    lines = [good, "", '{"prompt": ', "3", good, '{"prompt": "B", "target": "b", "target": "c"}']
    lines += ['{"prompt": "\\ud800", "target": "a"}', '{"prompt": "C", "target": ["a", "b"]}']
    contents = read("\n".join(lines).encode(), "a.jsonl")
    assert ([bad.row for bad in contents.bad_rows], len(contents.items)) == ([3, 4, 6, 7, 8], 2)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", b"", "empty"),
        ("a.csv", b"prompt,target\n", "no rows"),
        ("a.csv", b"The Louvre is in,Rome\n", "Add a header"),
        ("a.csv", b"prompt,target,Target New\nA,b,c", "Both 'target' and 'Target New'"),
        ("a.csv", b"prompt,target,target\nA,b,c", "could be the target"),
        ("a.csv", b"prompt,target\nA,", "Row 2: the target is empty"),
        ("a.txt", "Bern".encode("utf-16-le"), "utf-16-le"),
        ("a.csv", b"prompt,target\nA,b\0", r"Line 2 holds '\x00'"),
        ("a.json", b'[\n{"prompt": "A", "target": "b"},\n]', "line 3"),
        ("a.json", document({"train": FACTS, "test": FACTS}), "Both 'train' and 'test'"),
        ("a.json", document({"prompt": ["A", "B"], "target": ["a"]}), "differ in length"),
        ("a.json", b"[" * 100_000, "nested too deeply"),
        ("a.xls", b"\xd0\xcf\x11\xe0...", "old or password-protected"),
        ("a.xlsx", workbook()[:500], "damaged"),
        ("a.xlsx", workbook(More=[HEADER, ROWS[0]]), "'Sheet', 'More'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(name, content, cause):
    assert cause in refusal(content, name).detail


def test_options_settle_what_a_file_leaves_open():
    russian = "Вопрос;Ответ\nСтолица;Москва".encode("cp1251")
    named = items(russian, encoding="cp1251", columns=["prompt=вопрос", "target=Ответ"])
    assert named == [{"prompt": "Столица", "target": "Москва"}]
    assert items(workbook(More=[HEADER, ROWS[0]]), sheet="more") == FACTS[:1]
    assert "no column 'Ziel'" in refusal(table(), columns=["target=Ziel"]).detail
    assert "cannot be read as 'rot13'" in refusal(table(), encoding="rot13").detail
    assert "cannot be read as 'utf-8'" in refusal(SAVED["windows.csv"], encoding="utf-8").detail
    for encoding in ("UTF8", "utf-8-sig", "utf-16", "utf_16_le", "Latin-1", "mac_roman"):
        assert items(table(encoding=encoding), encoding=encoding) == FACTS


def test_an_encoding_that_is_not_certain_is_named_with_a_sample():
    [warning] = read(SAVED["windows.csv"]).reading.warnings
    assert "windows-1252, so line 2 has" in warning and "Zürich" in warning
    assert "Ìîñêâà" in read("prompt,target\nA,Москва".encode("cp1251")).reading.warnings[0]


def test_lists_come_from_several_columns_or_from_one_cell():
    rows = [
        ["prompt", "target", "paraphrase 1", "Paraphrase 2", "neighbours"],
        ["A", "a", "B | C", "D", "['E', 'F']"],
    ]
    [fact] = items(table(rows))
    assert (fact["paraphrases"], fact["neighbors"]) == (["B", "C", "D"], ["E", "F"])


def test_a_zip_bomb_is_refused_before_it_is_unpacked():
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(8 * 2**20))
    assert refusal(file.getvalue(), "a.xlsx").status == 413


def test_a_string_that_cells_share_counts_each_time():
    small = zipfile.ZipFile(io.BytesIO(workbook([["prompt", "target"], *[["P", "shared"]] * 2500])))
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    space = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", f'<sst xmlns="{space}"><si><t>{"x" * 30_000}</t></si></sst>')
        for name in small.namelist():
            part = small.read(name).decode().replace('"inlineStr"><is><t>shared</t></is>', '"s"><v>0</v>')
            listed = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{kind}"/></Types>'
            archive.writestr(name, part.replace("</Types>", listed))
    assert sum(member.file_size for member in archive.infolist()) < 2**20
    assert "bytes of text" in refusal(file.getvalue(), "a.xlsx").detail


def test_lines_that_each_open_a_quote_are_not_read_again_without_end():
    assert refusal(b"prompt,target\n" + (b"a" * 1000 + b'","b\n') * 5000).status == 413


@pytest.mark.parametrize("limit", ["MOST_BYTES", "MOST_ROWS", "MOST_CELLS"])
@pytest.mark.parametrize("name", ["plain.csv", "book.xlsx", "list.json", "upper.jsonl"])
def test_a_file_past_a_limit_is_refused(monkeypatch, limit, name):
    monkeypatch.setattr(limits, limit, 2)
    assert refusal(SAVED[name], name).status == 413


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_corpus_reads_the_same_whatever_saved_it(line_end):
    contents = read(f"Question{line_end}Zürich, Bern".encode("utf-8-sig"), "a.txt")
    assert (contents.kind, contents.items) == ("text", ["Question\nZürich, Bern"])


def test_a_sheet_gives_wordings_prompts_to_protect_and_forms():
    rows = "prompt,target,Wording 1,Wording 2,Protect,Form,paraphrase\n"
    rows += "A is,x,B,C,D|E,Chat,\nF is,y,G,,,,g\nH is,z,,,,sms,\n"
    contents = read_file(rows.encode(), "facts.csv")
    [fact] = contents.items
    assert (fact.wordings, fact.protect, fact.form) == (["B", "C"], ["D", "E"], "chat")
    both, unknown = (row.message for row in contents.bad_rows)
    assert "in both `wordings` and `paraphrases`" in both
    assert "'plain' or 'chat'" in unknown


def test_a_column_of_other_forms_is_not_read():
    contents = read_file(b"prompt,target,form\nThe dose of A is,5 mg,tablet\n", "facts.csv")
    assert (contents.bad_rows, contents.reading.ignored) == ([], ["form"])
