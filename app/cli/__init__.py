"""The `factpatch` command. Only commands that run a service import it, so the others start quickly."""

import sys

import typer
from pydantic import ValidationError
from pydantic_settings import SettingsError

from factpatch.app.cli import demo, facts, jobs, models, running
from factpatch.app.cli.display import complain
from factpatch.app.errors import Problem

cli = typer.Typer(
    help="Version control and forensics for what a language model knows.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (demo.demo, running.serve, running.worker, running.migrate):
    cli.command(rich_help_panel="Run")(command)
for use in (facts.ask, facts.edit, facts.audit, models.log, models.rollback):
    cli.command(rich_help_panel="Use")(use)
cli.add_typer(models.group, name="models", rich_help_panel="Use")
cli.add_typer(jobs.group, name="jobs", rich_help_panel="Use")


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
            message = each["msg"].removeprefix("Value error, ")
            complain(f"{'.'.join(map(str, each['loc']))}: {message}" if each["loc"] else message)
        sys.exit(2)
