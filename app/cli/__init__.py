"""The `factpatch` command. Only commands that run a service import it, so the others start quickly."""

import sys
from typing import Any

import typer
from pydantic import ValidationError
from pydantic_settings import SettingsError

from factpatch.app.cli import (
    auditing,
    backups,
    demo,
    doctor,
    editing,
    evaluating,
    files,
    history,
    jobs,
    keys,
    models,
    running,
    suites,
    training,
    verify,
)
from factpatch.app.cli.display import complain
from factpatch.app.errors import Problem, message_of

cli = typer.Typer(
    help="Version control and forensics for what a language model knows.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_PANELS: dict[str, list[Any]] = {
    "Run": [
        demo.demo,
        running.serve,
        running.worker,
        running.migrate,
        verify.verify,
        doctor.doctor,
        backups.backup,
        backups.restore,
    ],
    "Edit": [editing.ask, editing.edit, editing.commit, editing.revert, evaluating.evaluate],
    "History": [history.log, history.facts, history.diff, history.tag, history.rollback],
    "Test": [suites.suite, suites.test],
    "Investigate": [auditing.audit, auditing.scan],
    "Files": [files.upload, files.datasets, files.download, files.export],
    "Manage": [jobs.workers],
}
for panel, commands in _PANELS.items():
    for command in commands:
        cli.command(rich_help_panel=panel)(command)
cli.command("import", rich_help_panel="Files")(files.import_bundle)
for name, group in {
    "models": models.group,
    "jobs": jobs.group,
    "train": training.group,
    "keys": keys.group,
}.items():
    cli.add_typer(group, name=name, rich_help_panel="Manage")


def main() -> None:
    try:
        cli()
    except Problem as problem:
        complain(problem.details.detail)
        sys.exit(1)
    except SettingsError as error:
        complain(str(error))
        sys.exit(2)
    except ValidationError as error:
        for each in error.errors():
            message = message_of(each)
            complain(f"{'.'.join(map(str, each['loc']))}: {message}" if each["loc"] else message)
        sys.exit(2)
    except Exception as error:
        # Imported late, since most commands never open the database.
        from sqlalchemy.exc import OperationalError

        from factpatch.app.store.engine import trouble

        if not isinstance(error, OperationalError):
            raise
        complain(trouble(error).details.detail)
        sys.exit(1)
