import typer

from factpatch.app.cli import display
from factpatch.app.cli.params import DataDir, given
from factpatch.app.settings import Settings


def verify(data_dir: DataDir = None) -> None:
    """Recheck every model's chain of revisions, and every artifact. Exits with 1 if any is damaged."""
    from factpatch.app.store import verification
    from factpatch.app.store.migrate import open_existing

    found = verification.verify(open_existing(Settings(**given(data_dir=data_dir))))
    for fault in found.faults:
        display.say(fault, style="red")
    checked = f"Checked {found.revisions} revisions and {found.artifacts} artifacts"
    if found.faults:
        display.say(f"{checked}: {len(found.faults)} damaged. Restore from a backup.", style="bold red")
        raise typer.Exit(1)
    display.say(f"{checked}: all are intact.", style="bold green")
