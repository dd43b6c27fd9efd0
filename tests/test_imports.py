"""Imports point one way between the folders."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# Each may import only from those after it.
LAYERS = [
    *(
        "__main__",
        "cli",
        "harness",
        "experiments",
        "benchmarks",
        "timing",
        "suites",
        "reports",
        "stats",
    ),
    *("api", "jobs", "engine", "loaders", "training", "models", "networks", "tokens"),
    *("stimuli", "io", "plan", "kernels"),
    *(
        "names",
        "settings",
        "options",
        "columns",
        "status",
        "cache",
        "progress",
        "files",
        "r_bridge",
        "errors",
    ),
]
# These load the layer that defines them when they are first used.
EXPORTS = {
    "evaluate": "benchmarks",
    "Scorer": "api",
    "score_files": "jobs",
    "train": "training",
    "PairscoreError": "errors",
}


def imported_layers(source):
    """Every layer that the source imports, also inside functions and for type checking."""
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import would escape this test"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        for package, *below in (name.split(".") for name in names):
            if package == "pairscore" and below and below[0] != "__version__":
                yield EXPORTS.get(below[0], below[0])


def files_of(layer):
    folder = ROOT / layer if layer in ("kernels", "experiments") else ROOT / "scorer" / layer
    return sorted(folder.rglob("*.py")) if folder.is_dir() else [folder.with_suffix(".py")]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_those_below_it(layer):
    allowed = LAYERS[LAYERS.index(layer) :]
    upward = [
        f"{path.relative_to(ROOT)} imports {other}"
        for path in files_of(layer)
        for other in imported_layers(path.read_text("utf-8"))
        if other not in allowed
    ]
    assert upward == []


def test_every_part_of_the_package_is_a_layer():
    parts = {path.relative_to(ROOT).parts[1] for path in (ROOT / "scorer").rglob("*.py")}
    assert {Path(part).stem for part in parts} - {"__init__"} <= set(LAYERS)


def test_each_way_of_importing_is_seen():
    source = "import pairscore.io.read\ndef f():\n from pairscore import Scorer, stats"
    assert list(imported_layers(source)) == ["io", "api", "stats"]
