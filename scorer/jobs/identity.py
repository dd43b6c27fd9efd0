"""Whether two records describe the same job, and if not, what differs in words."""

from pathlib import Path
from typing import Any

from pairscore.errors import PairscoreError
from pairscore.options import as_json, defaults
from pairscore.settings import Dialect, Layout, ModelSettings, Request

# Another machine may take a job over, and run it in its own way. `fast` is what a run measured.
_MAY_DIFFER = ("device", "version", "fast", "path", "streamed", "kernels")
_DEFAULTS = {
    name: as_json(default)
    for group in (ModelSettings, Request, Layout, Dialect)
    for name, default in defaults(group).items()
}


class DifferentJobError(PairscoreError):
    """The folder holds another job than the one that was asked for."""

    def __init__(self, folder: Path, found: list[str]) -> None:
        super().__init__(
            f"{folder} holds a different job: {'; '.join(found)}. Resume it with its own "
            "command, choose another output, or discard it with --restart"
        )


def differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Compare provenance, or parts of it. An entry that only one release records is passed over."""
    found = []
    for name, old in before.items():
        new = now.get(name, old)
        if old == new or name in _MAY_DIFFER:
            continue
        if name == "inputs":
            found += _input_differences(old, new)
        elif name == "options":
            found += _option_differences(old, new)
        elif name == "models" and len(old) == len(new):
            found += [each for pair in zip(old, new, strict=True) for each in differences(*pair)]
        else:
            found.append(f"{name} was {old!r} and is now {new!r}")
    return found


def _option_differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Compare options. One that a release lacked had its default."""
    found = []
    for name in before | now:
        old, new = (options.get(name, _DEFAULTS.get(name)) for options in (before, now))
        if old != new:
            found.append(f"--{name.replace('_', '-')} was {old!r} and is now {new!r}")
    return found


def _input_differences(before: list[dict[str, str]], now: list[dict[str, str]]) -> list[str]:
    if len(before) != len(now):
        return [f"there were {len(before)} inputs and are now {len(now)}"]
    return [
        f"the input {new['name']} has changed"
        if old["name"] == new["name"]
        else f"the input was {old['name']} and is now {new['name']}"
        for old, new in zip(before, now, strict=True)
        if old["sha256"] != new["sha256"]
    ]
