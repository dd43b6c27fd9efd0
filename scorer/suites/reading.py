"""Read a SyntaxGym suite from its JSON file, checked in full before any model loads."""

import contextlib
import json
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pairscore.errors import PairscoreError
from pairscore.io.archive import Contents, open_path, report_skipped
from pairscore.io.file import Copies, InputFile, extension
from pairscore.suites.formula import Formula, parse, regions

METRICS = ("sum", "mean", "median", "range", "max", "min")
MAX_BYTES = 256 << 20  # a suite is read whole, and may come compressed
Sentence = dict[int, str]  # region number -> content, in order


@dataclass(frozen=True)
class Suite:
    """`items` maps an item's number to its conditions."""

    name: str
    metric: str
    region_names: dict[int, str]
    predictions: list[Formula]
    items: dict[int, dict[str, Sentence]]


def read_each_suite(source: str | Path | Mapping[str, Any], first_only: bool) -> list[Suite]:
    """Read a file, each suite in an archive, or a suite already parsed from JSON."""
    if isinstance(source, Mapping):
        return [_suite(source, "the suite", first_only)]
    with contextlib.ExitStack() as cleanup:
        file, contents = open_path(source, Copies(cleanup))
        found = _suites_among(contents, file) if contents else {file.name: _load(file)}
    return [_suite(data, where, first_only) for where, data in found.items()]


def _suites_among(contents: Contents, archive: InputFile) -> dict[str, Any]:
    """Load the members that the user named, or else the JSON objects that have predictions."""
    found, skipped = {}, []
    for member, file in contents.tables.items():
        data = _load(file) if contents.named or extension(member) == "json" else None
        if contents.named or (isinstance(data, Mapping) and "predictions" in data):
            found[file.name] = data
        else:
            skipped.append(member)
    if not found:
        raise PairscoreError(f"the archive {archive.name} has no SyntaxGym suite")
    report_skipped(archive, skipped + contents.skipped)
    return found


def _suite(data: Any, where: str, first_only: bool) -> Suite:
    meta = _field(data, "meta", Mapping, where)
    name = _field(meta, "name", str, f"{where}: meta").strip()
    metric = meta.get("metric") or "sum"
    if isinstance(metric, list) and len(metric) == 1:
        metric = metric[0]
    metric = str(metric).strip().lower()
    if metric not in METRICS:
        raise PairscoreError(f"{where}: the metric is one of {', '.join(METRICS)}, not {metric!r}")
    labels = _field(data, "region_meta", Mapping, where) if data.get("region_meta") else {}
    names = {_whole(key, f"{where}: region_meta"): str(label) for key, label in labels.items()}

    items: dict[int, dict[str, Sentence]] = {}
    for place, item in enumerate(_entries(data, "items", where), 1):
        entry = f"{where}: entry {place} of items"
        number = _whole(_field(item, "item_number", object, entry), entry)
        if number in items:
            raise PairscoreError(f"{where}: two items have the number {number}")
        items[number] = _conditions(item, f"{where}: item {number}")

    listed = _entries(data, "predictions", where)[: 1 if first_only else None]
    predictions = [
        _prediction(entry, items, f"{where}: prediction {place}")
        for place, entry in enumerate(listed, 1)
    ]
    return Suite(name, metric, names, predictions, items)


def _load(file: InputFile) -> Any:
    path = file.name
    with file.reading(), file.open() as stream:
        written = stream.read(MAX_BYTES + 1)
    if len(written) > MAX_BYTES:
        raise PairscoreError(f"{path} is over {MAX_BYTES >> 20} MB, which is the limit for a suite")
    try:
        return json.loads(written)  # detects UTF-8, -16 and -32, with or without a mark
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise PairscoreError(f"{path}, line {line}: not UTF-8; save the file as UTF-8") from error
    except json.JSONDecodeError as error:
        raise PairscoreError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg})"
        ) from error
    except (RecursionError, ValueError) as error:
        raise PairscoreError(f"{path}: not a SyntaxGym suite ({error})") from error


def _field(record: Any, key: str, kind: type, where: str) -> Any:
    if not isinstance(record, Mapping):
        raise PairscoreError(f"{where} should be a JSON object with {key!r}, as in SyntaxGym")
    if record.get(key) is None:
        raise PairscoreError(f"{where} has no {key!r}")
    if not isinstance(record[key], kind):
        wanted = {"str": "a string", "list": "a list"}.get(kind.__name__, "an object")
        raise PairscoreError(f"{where}: {key!r} should be {wanted}, not {record[key]!r:.40}")
    return record[key]


def _entries(record: Any, key: str, where: str) -> list[Any]:
    if not (entries := _field(record, key, list, where)):
        raise PairscoreError(f"{where}: {key!r} is empty")
    return entries


def _whole(value: Any, where: str) -> int:
    if not (match := re.fullmatch(r"\s*(\d{1,18})(\.0*)?\s*", str(value))):
        raise PairscoreError(f"{where}: {value!r:.40} is not a whole number")
    return int(match[1])


def _conditions(item: Any, where: str) -> dict[str, Sentence]:
    conditions: dict[str, Sentence] = {}
    for condition in _entries(item, "conditions", where):
        name = _field(condition, "condition_name", str, f"{where}: a condition").strip()
        if name in conditions:
            raise PairscoreError(f"{where} has the condition {name!r} twice")
        here, sentence = f"{where}, condition {name!r}", {}
        for region in _entries(condition, "regions", here):
            number = _whole(_field(region, "region_number", object, f"{here}: a region"), here)
            if number in sentence:
                raise PairscoreError(f"{here} has region {number} twice")
            sentence[number] = _content(region, f"{here}, region {number}")
        conditions[name] = dict(sorted(sentence.items()))
    return conditions


def _content(region: Mapping[str, Any], where: str) -> str:
    if region.get("content", "") is None:  # as pandas writes an empty cell
        return ""
    if type(region.get("content")) is int:
        return str(region["content"])
    content = _field(region, "content", str, where)
    if any(unicodedata.category(character) == "Cs" for character in content):
        raise PairscoreError(f"{where} holds half of a surrogate pair")
    return content.strip()


def _prediction(entry: Any, items: dict[int, dict[str, Sentence]], where: str) -> Formula:
    if isinstance(entry, Mapping) and entry.get("type", "formula") != "formula":
        raise PairscoreError(f"{where} has the type {entry['type']!r}; only 'formula' is known")
    text = entry if isinstance(entry, str) else _field(entry, "formula", str, where)
    try:
        formula = parse(text)
    except PairscoreError as error:
        raise PairscoreError(f"{where}, {text[:200]!r}: {error}") from None
    # One item that lacks a region is reported as unscored. If all do, the formula is at fault.
    for region in regions(formula):
        found = [item[region.condition] for item in items.values() if region.condition in item]
        if not found:
            known = ", ".join(dict.fromkeys(name for item in items.values() for name in item))
            raise PairscoreError(
                f"{where}: no item has the condition {region.condition!r} ({known})"
            )
        if region.number is not None and not any(region.number in sentence for sentence in found):
            raise PairscoreError(f"{where}: {region.condition!r} has no region {region.number}")
    return formula
