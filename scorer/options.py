"""How an option is declared: once, as a dataclass field.

Its flag, its Python keyword, its check, its entry in the provenance, and whether it must agree
when a job is resumed, merged or paired all derive from that field.
"""

import dataclasses
import enum
import math
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from pairscore.errors import PairscoreError

Group = TypeVar("Group")
_BYTES = {"k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_BYTES |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


class Changes(enum.Enum):
    """What depends on an option."""

    NOTHING = enum.auto()  # only the speed, or whether the run starts
    RESULT = enum.auto()  # the rows or columns, so all the parts of one job must agree on it
    SCORES = enum.auto()  # a text's score, so all the scores that are compared must agree too


@dataclass(frozen=True)
class Option:
    help: str
    heading: str | None = None  # in --help; without one, the option is listed first
    changes: Changes = Changes.RESULT
    metavar: str | None = None
    choices: tuple[str, ...] = ()
    # Turns a flag's text or a Python value into the field's, or raises ValueError("must be ...").
    convert: Callable[[Any], Any] | None = None
    repeatable: bool = False
    flags: tuple[str, ...] = ()  # where they are not just the field's name
    recorded_as: str | None = None  # the provenance's entry, where it has another name


def option(default: Any, help: str, heading: str | None = None, **details: Any) -> Any:
    """Declare a field of an `Options` dataclass. `details` are the other fields of `Option`."""
    return dataclasses.field(default=default, metadata={"option": Option(help, heading, **details)})


def declared(group: Any) -> dict[str, Option]:
    """Return the options of an `Options` class or object, by name."""
    fields = dataclasses.fields(group)
    return {field.name: field.metadata["option"] for field in fields if field.metadata}


def defaults(group: Any) -> dict[str, Any]:
    """Return the default of each of a group's options."""
    return {field.name: field.default for field in dataclasses.fields(group) if field.metadata}


def take(group: type[Group], options: dict[str, Any]) -> Group:
    """Remove a group's options from flat keywords, and make the group of them."""
    return group(**{name: options.pop(name) for name in declared(group) if name in options})


def refuse_unknown(options: Iterable[str], whose: str) -> None:
    """Refuse the keywords that no group has taken."""
    for name in options:
        raise PairscoreError(f"{whose} has no option {name!r}")


class Options:
    """The base of a frozen dataclass of options. It converts and checks each as declared."""

    def __post_init__(self) -> None:
        options = declared(self)
        for name, default in defaults(self).items():
            value = getattr(self, name)
            if value is not None:
                value = _checked(name, options[name], value, is_switch=default is False)
            object.__setattr__(self, name, default if value is None else value)

    def recorded(self, *kinds: Changes) -> dict[str, Any]:
        """Return the options of these kinds, as JSON would give them back."""
        names = [name for name, each in declared(self).items() if each.changes in kinds]
        return {name: as_json(getattr(self, name)) for name in names}


def as_json(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def _checked(name: str, declaration: Option, given: Any, is_switch: bool) -> Any:
    try:
        if is_switch:
            return _switch(given)
        value = declaration.convert(given) if declaration.convert else given
        for each in value if isinstance(value, tuple) else (value,):
            if declaration.choices and each not in declaration.choices:
                given = each
                raise ValueError(f"must be one of {', '.join(declaration.choices)}")
    except ValueError as error:
        raise PairscoreError(f"{name} {error}, not {given!r}") from None
    except TypeError:
        raise PairscoreError(f"{name} cannot be {given!r}") from None
    return value


def _switch(given: Any) -> bool:
    if given not in (True, False):  # as text, "false" would be true
        raise ValueError("must be True or False")
    return bool(given)


def names(given: str | Iterable[str]) -> tuple[str, ...]:
    """Convert a list of names, or one string with commas between them."""
    if isinstance(given, str):
        return tuple(name.strip() for name in given.split(",")) if given else ()
    return tuple(given)


def number(given: Any) -> float:
    try:
        return float(str(given))  # which True is not
    except ValueError:
        raise ValueError("must be a number") from None


def positive(given: Any) -> float:
    if not 0 < (value := number(given)) < math.inf:
        raise ValueError("must be above 0")
    return value


def count(given: Any) -> int:
    """Convert a whole number from 1. R passes 3 as 3.0."""
    if not (value := number(given)).is_integer() or value < 1:
        raise ValueError("must be at least 1, and a whole number")
    return int(value)


def name_or_path(given: Any) -> str:
    if not isinstance(given, str | os.PathLike):
        raise ValueError("must be a name or a path here")
    return str(os.fspath(given))


def size(given: Any) -> int:
    """Convert a number of bytes, or a text with its unit, such as 8GB or 512MiB."""
    if not isinstance(given, str):
        return count(given)
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]i?)b?", given.strip().lower())
    if not found or not float(found[1]):
        raise ValueError("must be a size with its unit, such as 8GB")
    return round(float(found[1]) * _BYTES[found[2]])
