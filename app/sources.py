"""Where a model comes from: a hub repository, or a folder under the model roots."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from factpatch.app.errors import Invalid

_HUB_ID = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)


def is_folder(source: str) -> bool:
    """For a source that `resolve` returned."""
    return Path(source).is_absolute()


def resolve(source: str, roots: Sequence[Path]) -> str:
    """A hub id as it is, or a folder's real path. Whether the folder exists is for a worker to say."""
    if _HUB_ID.fullmatch(source) and not Path(source).is_dir():
        return source
    # Unlike Path's methods, these do not raise on an unknown user or a loop of links.
    folder = Path(os.path.realpath(os.path.expanduser(source)))  # noqa: PTH111
    if not any(folder.is_relative_to(root) for root in roots):
        raise Invalid(
            "outside-model-roots",
            f"{source!r} is neither a hub id nor a folder under the model roots. "
            "Move the folder there, or add its parent to FACTPATCH_MODEL_ROOTS.",
            field="source",
            value=source,
        )
    return str(folder)


def under_roots(path: str, roots: Sequence[Path], field: str) -> str:
    """The real path of a file or a folder. Whether it exists is for a worker to say."""
    real = Path(os.path.realpath(path))
    if not any(real.is_relative_to(root) for root in roots):
        raise Invalid(
            "outside-model-roots",
            f"{path!r} is not under the model roots. "
            "Move it there, or add its folder to FACTPATCH_MODEL_ROOTS.",
            field=field,
            value=path,
        )
    return str(real)


def check_links(folder: Path, roots: Sequence[Path], field: str = "source") -> None:
    """Refuses a folder that would have files from outside the roots read through its links."""
    allowed = [*roots, *_cached_blobs(folder)]
    for path in filter(Path.is_symlink, folder.rglob("*")):
        if not any(Path(os.path.realpath(path)).is_relative_to(root) for root in allowed):
            raise Invalid(
                "outside-model-roots",
                f"{path.relative_to(folder)} in {folder.name} is a link that leaves the model roots. "
                "Copy the file in, or add its folder to FACTPATCH_MODEL_ROOTS.",
                field=field,
                value=str(folder),
            )


def _cached_blobs(folder: Path) -> list[Path]:
    """A snapshot in Hugging Face's cache is all links: to its repository's `blobs`, and on to the cache's."""
    if folder.parent.name != "snapshots":
        return []
    repository = folder.parent.parent
    shared = [repository.parent / "blobs"] if repository.name.startswith("models--") else []
    return [repository / "blobs", *shared]
