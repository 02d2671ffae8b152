import subprocess
import sys
from importlib.util import find_spec
from typing import Annotated

import typer

from factpatch.app.cli import display
from factpatch.app.cli.models import show_support
from factpatch.app.cli.params import DataDir, Json, given
from factpatch.app.schemas.common import ProblemDetails
from factpatch.app.schemas.doctor import Diagnosis
from factpatch.app.settings import Settings
from factpatch.app.sizes import readable


def doctor(
    source: Annotated[str, typer.Argument(help="A Hugging Face repository, or a folder.")],
    device: Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N.")] = None,
    dtype: Annotated[str | None, typer.Option(help="float32, bfloat16 or float16.")] = None,
    data_dir: DataDir = None,
    json: Json = False,
) -> None:
    """Say from a model's config whether this machine can edit it. Exits with 1 if it cannot."""
    from factpatch.app.supervisor import worker_environment

    environment = worker_environment(Settings(**given(device=device, dtype=dtype, data_dir=data_dir)))
    if find_spec("torch") is None:
        display.complain("This installation has no torch. Run the command where the workers run.")
        raise typer.Exit(1)
    command = [sys.executable, "-P", "-m", "factpatch.workers.doctor", source]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        # With no output it has crashed, and has said why itself.
        if done.stdout:
            display.complain(ProblemDetails.model_validate_json(done.stdout).detail)
        raise typer.Exit(1)
    found = Diagnosis.model_validate_json(done.stdout)
    if json:
        display.as_json(found)
    else:
        show(found)
    short = {demand.work for demand in found.demands if not demand.fits}
    raise typer.Exit(int("download" in short or short.issuperset(found.support.editors)))


def show(found: Diagnosis) -> None:
    size = f"{found.parameters:,} parameters, in {found.dtype} on {found.device}"
    display.say(
        f"{found.source} is {'supported' if found.known else 'worth a try'}: {found.architecture}, {size}."
    )
    show_support(found.support)
    rows = [
        (
            each.work,
            each.resource,
            readable(each.needed),
            readable(each.available),
            "yes" if each.fits else "NO",
        )
        for each in found.demands
    ]
    display.table(["for", "of", "at least", "here", "fits"], rows)
    display.warn(*found.notes)
