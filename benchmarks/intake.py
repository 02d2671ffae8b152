"""How the time and memory of reading a file grow with its rows, and how soon a hostile one is refused."""

import argparse
import csv
import io
import json
import time
import tracemalloc
import zipfile
from pathlib import Path

from openpyxl import Workbook

from factpatch.app.errors import Problem
from factpatch.app.intake.files import read_file

HEADER = ["ref", "prompt", "subject", "target"]


def table(suffix: str, count: int) -> bytes:
    rows = [
        [f"T-{i}", f"The head office of Firm {i} is in the city of", f"Firm {i}", f"Town {i}"]
        for i in range(count)
    ]
    records = [dict(zip(HEADER, row, strict=True)) for row in rows]
    if suffix == "json":
        return json.dumps(records).encode()
    if suffix == "jsonl":
        return "\n".join(map(json.dumps, records)).encode()
    if suffix == "csv":
        csv.writer(text := io.StringIO()).writerows([HEADER, *rows])
        return text.getvalue().encode()
    page = (book := Workbook(write_only=True)).create_sheet()
    for row in (HEADER, *rows):
        page.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def cost(suffix: str, count: int) -> tuple[float, float]:
    """Seconds of CPU, and the peak in MB. Tracing slows the work, so it has a run of its own."""
    content, began = table(suffix, count), time.process_time()
    assert len(read_file(content, f"a.{suffix}").items) == count
    seconds = time.process_time() - began
    tracemalloc.start()
    read_file(content, f"a.{suffix}")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 1e6


def hostile() -> dict[str, bytes]:
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(100 * 2**20))
    return {"bomb.xlsx": file.getvalue(), "nested.json": b"[" * 10**7, "large.csv": b"x" * 2**27}


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--rows", type=int, default=20_000)
    arguments.add_argument("--data", type=Path, help="also read each file in this folder's subfolders")
    args = arguments.parse_args()
    print(
        "| format | rows | seconds | MB | time / a quarter's | memory / a quarter's |\n" + "| --- " * 6 + "|"
    )
    for suffix in ("csv", "xlsx", "json", "jsonl"):
        (less_time, less_memory), (seconds, memory) = cost(suffix, args.rows // 4), cost(suffix, args.rows)
        ratios = f"{seconds / less_time:.1f} | {memory / less_memory:.1f}"
        print(f"| {suffix} | {args.rows} | {seconds:.1f} | {memory:.0f} | {ratios} |", flush=True)
    for name, content in hostile().items():
        began = time.process_time()
        try:
            read_file(content, name)
        except Problem as problem:
            print(f"{name}: refused in {time.process_time() - began:.2f} s. {problem}")
        else:
            raise SystemExit(f"{name} was not refused.")
    for path in sorted(args.data.glob("*/*")) if args.data else ():
        read = read_file(path.read_bytes(), path.name)
        print(
            f"{path.parent.name}/{path.name}: {read.kind}, {len(read.items)} good, {len(read.bad_rows)} bad"
        )


if __name__ == "__main__":
    main()
