"""What a program can depend on, as JSON: the HTTP API, the commands, and the Python names."""

import importlib
import inspect
import pkgutil
import re
import tempfile

import typer
from pydantic import BaseModel

from factpatch.app import schemas
from factpatch.app.cli import cli
from factpatch.app.cli.exits import Exit
from factpatch.app.gateway import create_app
from factpatch.app.settings import PREFIX, Settings
from factpatch.app.store.db import Store
from factpatch.models import notebook

# Beside these, the public names are the classes of the schemas. docs/python.md says so.
PUBLIC = {
    "factpatch.app.client": ["Client"],
    "factpatch.app.errors": ["Problem"],
    "factpatch.app.intake.files": ["read_file"],
    "factpatch.models.notebook": notebook.__all__,
}
INTERNAL_SCHEMAS = {"relay"}
# What the built-in editors need of `Editor` and `Patch`, and an editor of your own does not.
INTERNAL_MEMBERS = {"resolve", "stronger", "repair", "needs_subject", "sites"}
INTERNAL_MEMBERS |= {"order", "needs_training", "firms_up", "rehearsal", "memory", "departures"}


def http():
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(data_dir=folder, database_url=None, redis_url=None, artifacts_url=None)
        return create_app(settings, Store(settings)).openapi()


def commands():
    """Each name has its signature: `positional` in order, `named` with their kinds, and `required`."""
    found = dict(_commands("factpatch", typer.main.get_command(cli)))
    found |= {f"exit code {code.value}, {code.name}": {} for code in Exit}
    return found | {PREFIX + name.upper(): {} for name in Settings.model_fields}


def python():
    """In the same shape."""
    public = dict(PUBLIC)
    for name in {module.name for module in pkgutil.iter_modules(schemas.__path__)} - INTERNAL_SCHEMAS:
        module = importlib.import_module(f"{schemas.__name__}.{name}")
        own = inspect.getmembers(module, lambda value, m=module: inspect.getmodule(value) is m)
        public[module.__name__] = [name for name, value in own if inspect.isclass(value) and _is_open(name)]
    return {
        path: signature
        for module, names in sorted(public.items())
        for name in names
        for path, signature in members(f"{module}.{name}", getattr(importlib.import_module(module), name))
    }


SURFACES = {"openapi": http, "commands": commands, "python": python}


def _commands(path, command):
    arguments = [param for param in command.params if param.param_type_name == "argument"]
    options = [param for param in command.params if param.param_type_name == "option"]
    named = {
        flag: "switch" if option.is_flag else "values" if option.multiple else "value"
        for option in options
        for flag in (*option.opts, *option.secondary_opts)
    }
    named |= {option.envvar: "variable" for option in options if option.envvar}
    # Nobody types an argument's name, so only its place counts.
    places = {f"argument {place}": argument for place, argument in enumerate(arguments, 1)}
    named |= {place: "value" if argument.nargs == 1 else "values" for place, argument in places.items()}
    required = [place for place, argument in places.items() if argument.required]
    required += [option.opts[0] for option in options if option.required]
    if hasattr(command, "commands") and not command.invoke_without_command:
        required.append("a subcommand")
    yield path, {"named": named, "required": required}
    for name, each in getattr(command, "commands", {}).items():
        yield from _commands(f"{path} {name}", each)


def members(path, value):
    if not inspect.isclass(value):
        yield path, _signature(value)
        return
    # What a pydantic class requires is in the OpenAPI document, which tells requests from replies.
    fields = value.model_fields if issubclass(value, BaseModel) else None
    yield path, _signature(value) if fields is None else {"named": dict.fromkeys(fields, "value")}
    for owner in value.__mro__[::-1]:
        if not owner.__module__.startswith(value.__module__.partition(".")[0]):
            continue
        if fields is None:
            assigned = re.findall(r"self\.(\w+) *[:=][^=]", _source(vars(owner).get("__init__")))
            attributes = [*vars(owner).get("__annotations__", ()), *assigned]
            yield from ((f"{path}.{name}", {}) for name in attributes if _is_open(name))
        for name in vars(owner):
            member = getattr(value, name, None)
            if (_is_open(name) or name == "__enter__") and not name.startswith("model_"):
                yield f"{path}.{name}", _signature(member) if callable(member) else {}


def _signature(function):
    listed = inspect.signature(function).parameters.values()
    parameters = [each for each in listed if each.name != "self" and _is_open(each.name)]
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return {
        "positional": [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD],
        "named": {stars.get(each.kind, each.name): "value" for each in parameters},
        "required": [e.name for e in parameters if e.default is e.empty and e.kind not in stars],
    }


def _source(function):
    """A dataclass's `__init__` has none."""
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return ""


def _is_open(name):
    return name.isidentifier() and not name.startswith("_") and name not in INTERNAL_MEMBERS
