"""The small JSON files of a job's folder."""

import json
from pathlib import Path
from typing import Any

from pairscore.errors import PairscoreError
from pairscore.files import atomic_write


def read_note(path: Path) -> dict[str, Any] | None:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        raise PairscoreError(f"{path} is damaged; start again with --restart") from None


def write_note(path: Path, content: dict[str, Any], scratch: Path) -> None:
    with atomic_write(path, scratch) as file:
        file.write(json.dumps(content, indent=2).encode())
