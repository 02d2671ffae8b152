"""A standard checkpoint."""

from pathlib import Path

from factpatch.models.revision import Revision


def write_checkpoint(revision: Revision, folder: Path) -> None:
    """In the dtype in which the model is loaded, so that it holds exactly the weights that were proved."""
    lm = revision.load()
    lm.model.save_pretrained(folder)
    lm.tokenizer.backend.save_pretrained(folder)
