"""The most that one job may ask for, and the most jobs that may wait."""

from pydantic import JsonValue
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from factpatch.app.errors import Busy, Invalid
from factpatch.app.store.tables import JobRow

MOST_ITEMS = 100_000
MOST_CHARACTERS = 100_000


def check_request(value: JsonValue, path: str = "") -> None:
    match value:
        case str() if len(value) > MOST_CHARACTERS:
            raise _past(path, len(value), MOST_CHARACTERS, "characters", "Shorten it.")
        case list() if len(value) > MOST_ITEMS:
            raise _past(path, len(value), MOST_ITEMS, "items", "Send them in several requests.")
        case list() | dict():
            for key, part in enumerate(value) if isinstance(value, list) else value.items():
                check_request(part, f"{path}.{key}" if path else str(key))


def check_queue(session: Session, job: JobRow, most: int) -> None:
    """What is done at once, such as a rollback, is never refused."""
    if job.status == "queued":
        check_room(session, most, own=1)


def check_room(session: Session, most: int, own: int = 0) -> None:
    """Refuses one more job. `own` of those that are queued are the request's."""
    queued = select(func.count()).where(JobRow.status == "queued")
    if session.execute(queued).scalar_one() - own >= most:
        raise Busy(
            "queue-full", f"{most:,} jobs are waiting, which is the limit. Try again when some have ended."
        )


def _past(field: str, size: int, limit: int, unit: str, remedy: str) -> Invalid:
    detail = f"{field} has {size:,} {unit}, and may have {limit:,}. {remedy}"
    return Invalid("past-limit", detail, field=field, value=size, limit=limit)
