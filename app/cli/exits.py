"""Exit codes that a pipeline can gate on. 1 is an error, and 2 a bad argument."""

from enum import IntEnum

import typer


class Exit(IntEnum):
    DONE = 0
    REJECTED = 3
    PARTLY_APPLIED = 4
    EDIT_DETECTED = 5
    INCONCLUSIVE = 6
    SCORE_MISSED = 7
    TEST_FAILED = 8


def leave(code: Exit) -> None:
    if code:
        raise typer.Exit(int(code))
