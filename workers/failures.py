"""Exceptions as a user should read them. Tracebacks go only to the log."""

import errno
import logging
import os

from sqlalchemy.exc import OperationalError

from factpatch.app.errors import DiskFull, Invalid, Problem
from factpatch.app.schemas.common import ProblemDetails
from factpatch.app.store.engine import trouble
from factpatch.app.store.folder import is_full
from factpatch.models.lm.devices import is_out_of_memory
from factpatch.models.specs.base import Refusal

log = logging.getLogger(__name__)


def explain(error: Exception) -> ProblemDetails:
    if isinstance(error, Refusal):
        return Invalid(error.code, error.message, field=error.field).details
    if isinstance(error, Problem):
        return error.details
    log.error("Work failed", exc_info=error)
    if isinstance(error, OperationalError):
        return trouble(error).details
    # safetensors has an error type of its own.
    if is_full(error) or os.strerror(errno.ENOSPC) in str(error):
        return DiskFull(
            "disk-full", "The worker's disk is full. Free some space, and send the request again."
        ).details
    if is_out_of_memory(error):
        detail = "The worker ran out of memory. Send fewer facts at once, or give it more memory."
        return Problem("out-of-memory", detail).details
    if isinstance(error, OSError) and error.strerror:
        return Problem("io-error", f"The worker could not read or write a file: {error.strerror}.").details
    return Problem("internal", f"The worker failed ({type(error).__name__}). Its log has the cause.").details
