"""Exceptions as a user should read them. Tracebacks go only to the log."""

import logging

import torch

from factpatch.app.errors import Invalid, Problem
from factpatch.app.schemas.common import ProblemDetails
from factpatch.models.specs.base import Refusal

log = logging.getLogger(__name__)


def explain(error: Exception) -> ProblemDetails:
    if isinstance(error, Refusal):
        return Invalid(error.code, error.message, field=error.field).details
    if isinstance(error, Problem):
        return error.details
    log.error("Work failed", exc_info=error)
    # The CPU allocator raises a plain RuntimeError.
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
        detail = "The worker ran out of memory. Send fewer facts at once, or give it more memory."
        return Problem("out-of-memory", detail).details
    if isinstance(error, OSError) and error.strerror:
        return Problem("io-error", f"The worker could not read or write a file: {error.strerror}.").details
    return Problem("internal", f"The worker failed ({type(error).__name__}). Its log has the cause.").details
