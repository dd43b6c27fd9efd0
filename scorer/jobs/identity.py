"""Whether two records describe the same job, and if not, what differs in words."""

from typing import Any

# Another machine or release may take a job over, and `fast` records what a run measured.
_MAY_DIFFER = ("device", "version", "fast")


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


def has_partial_words(provenance: dict[str, Any], level: str) -> bool:
    """Whether these scores may hold the sum of only some of a word's tokens.

    Version 0.1 gave that sum where a token is not scored. Such a word is now null.
    """
    if not provenance["version"].startswith("0.1.") or level != "word":
        return False
    no_start_token = provenance["method"] == "causal" and provenance["start_token"] is None
    return no_start_token or provenance["method"] == "cloze"


def _option_differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """An option that an earlier release lacked counts as left out: None, false or empty."""
    found = []
    for name in before | now:
        old, new = before.get(name), now.get(name)
        both_know_it = name in before and name in now
        if old != new and (both_know_it or old or new):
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
