"""A model's revisions, facts and tags."""

from itertools import islice
from typing import Annotated

import typer

from factpatch.app.cli import display
from factpatch.app.cli.display import short, status
from factpatch.app.cli.params import DEFAULT_URL, Json, Limit, ModelRef, Note, Url, connect
from factpatch.app.cli.views import show_left_behind
from factpatch.app.client import Client
from factpatch.app.schemas.models import FactChange, Revision, Rollback
from factpatch.app.schemas.tags import TagRequest

Version = Annotated[str | None, typer.Argument(help="A revision's number, or a tag.")]


def log(model: str, limit: Limit = 20, json: Json = False, url: Url = DEFAULT_URL) -> None:
    """Show a model's revisions, newest first."""
    with connect(url) as client:
        revisions = list(islice(client.revisions(model), limit))
        if json:
            return display.as_json(revisions)
        for each in revisions:
            tags = "".join(f" @{tag}" for tag in each.tags)
            display.say(
                display.plain(f"{model}@{each.number}{tags}", "bold cyan"), f" {_change(client, each)}"
            )
            made = [display.moment(each.created_at), each.author, f"edit {each.job}" * (each.kind == "edit")]
            display.say("  " + ", ".join(filter(None, made)), style="dim")
            for suite, passed in sorted(each.suites.items()):
                display.say("  ", status("passed" if passed else "FAILED"), f" {suite}")
            if each.note:
                display.say(f"  {each.note}")
    return None


def _change(client: Client, revision: Revision) -> str:
    if revision.kind == "edit":
        result = client.wait(client.stored_edit(revision.job))
        first, more = result.facts[0], result.counts.held + result.counts.missed - 1
        return f"{short(first.prompt)} → {short(first.target)}" + (f", and {more} more" if more else "")
    return {
        "base": "the base",
        "rollback": f"rolled back to {revision.restores}",
        "revert": f"reverted edit {revision.reverts}",
        "import": "imported a bundle",
    }[revision.kind]


def facts(
    model: ModelRef,
    search: Annotated[str | None, typer.Argument(help="Words in the prompt, target or ref.")] = None,
    statuses: Annotated[list[str] | None, typer.Option("--status", help="Such as active. Repeat it.")] = None,
    limit: Annotated[int | None, typer.Option("--limit", "-n", min=1, help="By default, all.")] = None,
    json: Json = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Show the ledger as a revision sees it."""
    with connect(url) as client:
        entries = list(islice(client.facts(model, status=statuses or (), search=search), limit))
    rows = [(status(e.status), e.revision, e.ref, short(e.prompt), short(e.target)) for e in entries]
    display.listing(json, entries, ["status", "revision", "ref", "prompt", "target"], rows)


def diff(
    model: str, old: Version = None, new: Version = None, json: Json = False, url: Url = DEFAULT_URL
) -> None:
    """Show how two revisions' facts differ. By default, the head and the one before."""
    with connect(url) as client:
        found = client.diff(model, old, new)
    headings = ["change", "prompt", f"at {found.old}", f"at {found.new}"]
    display.listing(json, found, headings, map(_changed, found.items))


def _changed(item: FactChange) -> list[object]:
    either = item.new or item.old
    targets = [short(side.target) if side else "" for side in (item.old, item.new)]
    return [status(item.change), short(either.prompt if either else ""), *targets]


def tag(
    model: str,
    name: Annotated[str | None, typer.Argument(help="A tag, such as live.")] = None,
    revision: Version = None,
    delete: Annotated[bool, typer.Option("--delete", help="Remove the tag.")] = False,
    note: Note = None,
    json: Json = False,
    url: Url = DEFAULT_URL,
) -> None:
    """List the tags, show one's history, or with REVISION move it there."""
    if delete and (name is None or revision is not None):
        raise typer.BadParameter("give the tag's NAME and no REVISION", param_hint="--delete")
    with connect(url) as client:
        if name is None:
            tags = list(client.tags(model))
            rows = [(t.name, t.revision, display.moment(t.moved_at), t.author, t.note) for t in tags]
            display.listing(json, tags, ["tag", "revision", "moved", "by", "note"], rows)
        elif delete:
            display.outcome(json, client.untag(model, name), f"Removed {model}@{name}.")
        elif revision is not None:
            moved = client.tag(model, name, TagRequest(revision=revision, note=note))
            display.outcome(json, moved, f"{model}@{name} is now {model}@{moved.revision}.")
        else:
            moves = list(client.tag_history(model, name))
            steps = [(display.moment(m.moved_at), m.previous, m.revision, m.author, m.note) for m in moves]
            display.listing(json, moves, ["when", "from", "to", "by", "note"], steps)


def rollback(
    model: str,
    to: Annotated[str, typer.Argument(help="The revision or tag to return to. 0 is the base.")],
    note: Note = None,
    json: Json = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Return a model to an earlier revision, as a new revision."""
    with connect(url) as client:
        return_to(client, model, Rollback(to=to, note=note), json)


def return_to(client: Client, model: str, request: Rollback, json: bool = False) -> None:
    result = client.wait(job := client.rollback(model, request))
    sentence = f"{model}@{result.revision} has the weights and facts of {model}@{result.restores}."
    display.outcome(json, {"id": job.id, **dict(result)}, sentence)
    if not json:
        for edit in result.interrupted:
            display.say(f"Edit {edit} had not ended, and failed.", style="yellow")
        show_left_behind(model, result.tags_left_behind)
