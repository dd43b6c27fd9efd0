"""What becomes of the unfinished jobs and the shards of earlier releases.

Each of those read or scored some texts by other rules than today's, and no result may mix two sets
of rules. So such a job is scored again whole, and such shards merge only with each other.
"""

import logging
from collections.abc import Mapping
from typing import Any

from pairscore.errors import PairscoreError
from pairscore.jobs.folder import FORMAT, Folder

_log = logging.getLogger("pairscore")


def earlier_job(folder: Folder) -> dict[str, Any] | None:
    """Read the record of the job that the folder holds, in the shape of today's."""
    job = folder.note("job", "format")
    if job is None:
        return None
    if job["format"] not in range(1, FORMAT + 1):
        raise PairscoreError(
            f"{folder.path} is in format {job['format']}, and this pairscore reads up to "
            f"{FORMAT}. Finish it with the version that began it, or start again with --restart"
        )
    job = folder.note("job", "options", "inputs") or {}
    # Format 1 had one model, and recorded it here.
    options = {
        key: value for key, value in job["options"].items() if key not in ("model", "revision")
    }
    return {"format": job["format"], "options": options, "inputs": job["inputs"]}


def begin_again(folder: Folder, record: dict[str, Any]) -> None:
    """Turn the job of an earlier release into one of today's, with nothing scored."""
    _log.warning(
        "An earlier version of pairscore began %s, under other rules. So that the result follows "
        "one set of rules, all of it is scored again.",
        folder.path,
    )
    folder.begin(record)


def require_one_set_of_rules(shards: Mapping[str, dict[str, Any]]) -> None:
    """Refuse shards whose releases would score a text differently."""
    rules = {path: _rules_of(provenance) for path, provenance in shards.items()}
    if older := [path for path in rules if rules[path] < max(rules.values())]:
        raise PairscoreError(
            "some shards are from an earlier version of pairscore, which scored by other rules. "
            f"Score these again: {', '.join(older)}"
        )


def _rules_of(provenance: dict[str, Any]) -> int:
    """Number a result's rules, from the oldest."""
    if not provenance["version"].startswith(("0.1.", "0.2.")):
        return 3
    if not provenance["version"].startswith("0.1.") or provenance["level"] != "word":
        return 2
    # Where a token is not scored, 0.1 gave its word a partial sum, and 0.2 null.
    no_start_token = provenance["method"] == "causal" and provenance["start_token"] is None
    return 1 if no_start_token or provenance["method"] == "cloze" else 2
