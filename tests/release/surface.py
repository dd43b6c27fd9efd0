"""Describes the commands and the Python names that programs may rely on."""

import dataclasses
import inspect
import json
from importlib import import_module

import click

from pairscore.cli import main

PACKAGES = ("pairscore", *(f"pairscore.{name}" for name in ("io", "stats", "reports", "suites")))
# Where the exported names were defined, and the class that `score_files` returns.
OTHER_NAMES = (
    "pairscore.api.Scorer",
    "pairscore.errors.PairscoreError",
    "pairscore.jobs.api.score_files",
    "pairscore.jobs.job.Summary",
    "pairscore.training.job.train",
)


def resolve(path):
    module, name = path.rsplit(".", 1)
    return getattr(import_module(module), name)


def commands(command=main, path="pairscore"):
    """Each command and subcommand by its words."""
    found = {path: command}
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            found |= commands(command.get_command(context, name), f"{path} {name}")
    return found


def describe_command(command):
    options = [param for param in command.params if isinstance(param, click.Option)]
    arguments = [param for param in command.params if isinstance(param, click.Argument)]
    flags = {
        flag: {
            "takes_value": not option.is_flag,
            "repeats": option.multiple,
            "required": option.required,
            "choices": list(option.type.choices) if isinstance(option.type, click.Choice) else None,
        }
        for option in options
        for flag in (*option.opts, *option.secondary_opts)
    }
    return {"flags": flags, "arguments": [argument.nargs for argument in arguments]}


def describe_function(function):
    """`positional` in order, `required` by name, and the defaults that JSON can hold."""
    parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    plain = str | int | float | tuple | None
    defaults = {p.name: p.default for p in named if isinstance(p.default, plain)}
    return {
        "positional": [p.name for p in named if p.kind != p.KEYWORD_ONLY],
        "keywords": [p.name for p in named if p.kind != p.POSITIONAL_ONLY],
        "required": [p.name for p in named if p.default is p.empty],
        "defaults": json.loads(json.dumps(defaults)),
        "more_keywords": any(p.kind == p.VAR_KEYWORD for p in parameters),
    }


def describe_object(thing):
    if not inspect.isclass(thing):
        return {"call": describe_function(thing), "methods": {}, "attributes": []}
    if issubclass(thing, Exception):
        return {"call": None, "methods": {}, "attributes": []}
    members = {name: inspect.getattr_static(thing, name) for name in dir(thing) if name[0] != "_"}
    fields = [f.name for f in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
    return {
        "call": describe_function(thing),
        "methods": {n: describe_function(m) for n, m in members.items() if inspect.isfunction(m)},
        "attributes": sorted({*members, *fields}),
    }


def surface():
    exported = {package: sorted(import_module(package).__all__) for package in PACKAGES}
    paths = [f"{package}.{name}" for package, names in exported.items() for name in names]
    return {
        "commands": {words: describe_command(command) for words, command in commands().items()},
        "exported": exported,
        "objects": {path: describe_object(resolve(path)) for path in (*paths, *OTHER_NAMES)},
    }
