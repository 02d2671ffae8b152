"""A standard checkpoint."""

from pathlib import Path

from factpatch.models.lm.saving import save
from factpatch.models.revision import Revision


def write_checkpoint(revision: Revision, folder: Path) -> None:
    """It holds exactly the weights that were proved, when loaded in the dtype that they were proved in."""
    names = {name for patch in (*revision.patches, revision.draft) for name in patch.names}
    save(revision.load(), names, folder)
