"""Puts both papers' sections in order, and writes them as HTML, Markdown, CSV and LaTeX."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from pairscore import reports
from pairscore.experiments import sources
from pairscore.experiments.evaluation import Evaluation
from pairscore.experiments.islands import tables as island_tables
from pairscore.experiments.islands.items import ItemSet
from pairscore.experiments.profiles import PROFILES
from pairscore.experiments.tables import OURS, Gap, Table, published, table
from pairscore.experiments.topic import human_tables, model_tables
from pairscore.experiments.topic.dataset import NEEDS_VOTES, Dataset
from pairscore.io import write_results
from pairscore.reports import Section
from pairscore.reports.page import write_file

TITLE = "Topicalization and relative-clause islands in Japanese: a reproduction"
_INTRODUCTION = (
    "This report recomputes the results of Fujihara et al. on は and が, and of Takahashi, “Can "
    "language models learn constraints on gap-filler dependency?”. Tables keep the papers' "
    "numbers. A row whose source is “paper” is quoted for comparison; every other figure was "
    "computed by this run. A cell that could not be computed says what it needs."
)
_WRITTEN = ".written"  # lists the files of the last report, so that the next leaves none stale
_SIZES = ("parameters (M)", "layers", "width", "vocabulary", "updates", "tokens per update")
_PAPER_TABLE_9 = published(
    ("model", *_SIZES),
    [
        ("TRANS-L", 400.0, 24, 1024, 100_000, 100_000, 61_440),
        ("TRANS-S", 55.0, 8, 384, 100_000, 100_000, 61_440),
        ("LSTM", 55.0, 2, 400, 100_000, 100_000, 20_480),
    ],
)


@dataclass(frozen=True)
class Contents:
    profile: str
    found: Mapping[str, sources.Copy | Gap]
    datasets: Sequence[Dataset]
    item_sets: Sequence[ItemSet]
    results: Mapping[str, Evaluation | Gap]  # by the model's label
    released: Section


def write(out: Path, contents: Contents) -> tuple[Path, list[str]]:
    """Returns the HTML page, and how to supply each thing that it lacks."""
    body = _sections(contents)
    tables = [block for section in body for block in section.blocks if isinstance(block, Table)]
    remedies = list(dict.fromkeys(gap.remedy for block in tables for gap in block.gaps))
    missing = [r for r in remedies if not any(r != other and other in r for other in remedies)]
    profile = f"Profile “{contents.profile}”. {PROFILES[contents.profile].description}"
    sections = [Section("About this report", [_INTRODUCTION, profile]), *body]
    if missing:
        sections.insert(1, Section("What is missing, and how to supply it", missing))

    page = out / "report.html"
    written = reports.export(out / "tables", sections, ("md", "csv", "tex"))
    written += reports.export(out / "figures", sections, ("svg", "pdf"))
    written += _write_scores(out / "scores", contents.results)
    markdown = reports.render_markdown(TITLE, sections).replace("\n![](", "\n![](figures/")
    write_file(out / "report.md", markdown.encode())
    reports.write_page(page, TITLE, sections)
    _remove_stale(out, written)
    return page, missing


def _sections(contents: Contents) -> list[Section]:
    results = contents.results
    judged = [data for data in contents.datasets if data.votes is not NEEDS_VOTES]
    sections = [human_tables.section(data) for data in judged]
    # Tables with figures in them come before those that only say what they need.
    for data in sorted(contents.datasets, key=lambda data: isinstance(data.instances, Gap)):
        ratios = _by_model(results, data.instances, "topic", data.key)
        sections.append(model_tables.section(data, ratios))
    for items in contents.item_sets:
        regions = _by_model(results, items.frame, "islands", items.key)
        sections.append(island_tables.section(items, regions))
    provenance = [_models(results), *_training(results), _data(contents.found)]
    return [*sections, contents.released, Section("Models and data", provenance)]


def _by_model(
    results: Mapping[str, Evaluation | Gap], stimuli: pl.DataFrame | Gap, paper: str, key: str
) -> Mapping[str, pl.DataFrame | Gap]:
    """Each model's results on some stimuli, or else what lacks: the stimuli, then the model."""
    if isinstance(stimuli, Gap):
        return dict.fromkeys(results, stimuli)
    return {
        label: result if isinstance(result, Gap) else getattr(result, paper)[key]
        for label, result in results.items()
    }


def _models(results: Mapping[str, Evaluation | Gap]) -> Table:
    rows: list[dict[str, Any]] = []
    for label, result in results.items():
        if isinstance(result, Gap):
            rows.append({"model": label, "revision": result})
            continue
        facts, scores = result.provenance, [frame for frame, _ in result.scores.values()]
        rows.append(
            {
                "model": label,
                "revision": str(facts["revision"])[:19],
                "method": "left to right" if facts["method"] == "causal" else "masked",
                "start token": facts["start_token"],
                "run on": f"{facts['device']}, {facts['dtype']}",
                "unscored": _sentences(scores, pl.col("status") != "ok"),
                "context cut": _sentences(scores, pl.col("^n_truncated$") > 0),
                "with unknown tokens": _sentences(scores, pl.col("n_unknown") > 0),
            }
        )
    return table(
        "models",
        "The models, and how many of their sentences had trouble",
        rows,
        "A masked model fills in the particle (cloze) for topicalization, and gives the "
        "pseudo-log-likelihood of the critical region for islands. It sees the words on both "
        "sides, which neither paper's models did. A context that is too long for a model is cut "
        "from the left, equally for は and が.",
    )


def _sentences(frames: Iterable[pl.DataFrame], condition: pl.Expr) -> int:
    return sum(
        frame.filter(pl.any_horizontal(pl.lit(False), condition)).n_unique(["item", "condition"])
        for frame in frames
    )


def _training(results: Mapping[str, Evaluation | Gap]) -> list[Table]:
    trained = {
        label: result.training
        for label, result in results.items()
        if isinstance(result, Evaluation) and result.training
    }
    if not trained:
        return []
    rows = []
    for label, facts in trained.items():
        names = ("layers", "width", "vocab_size", "updates", "batch_tokens")
        sizes = (facts["parameters"] / 1e6, *(facts[name] for name in names))
        row = {"source": OURS, "model": label, **dict(zip(_SIZES, sizes, strict=True))}
        rows.append(row | {"validation perplexity": facts["valid_perplexity"]})
    note = f"Ours were trained on {next(iter(trained.values()))['text']}."
    return [table("topic-table9", "Table 9. The trained models", rows + _PAPER_TABLE_9, note, 1)]


def _data(found: Mapping[str, sources.Copy | Gap]) -> Table:
    rows = []
    for name, copy in found.items():
        repository = sources.REPOSITORIES[name]
        commit: str | Gap = repository.commit[:10]
        if isinstance(copy, Gap):
            commit = copy
        elif not copy.pinned:
            commit = f"not the pinned {commit}"
        rows.append(
            {
                "repository": f"{repository.owner}/{name}",
                "commit": commit,
                "credit": repository.credit,
            }
        )
    return table("data", "The public data", rows)


def _write_scores(folder: Path, results: Mapping[str, Evaluation | Gap]) -> list[Path]:
    """Every score, in files that `pairscore compare` and `report` read."""
    folder.mkdir(exist_ok=True)
    written = []
    for number, (label, result) in enumerate(results.items(), 1):
        if isinstance(result, Gap):
            continue
        model = re.sub(r"\W+", "-", Path(label).name.lower()).strip("-")
        for stem, (frame, provenance) in result.scores.items():
            written.append(folder / f"{stem}-{number}-{model}.parquet")
            write_results(frame, written[-1], provenance, overwrite=True)
    return written


def _remove_stale(out: Path, written: Sequence[Path]) -> None:
    listing, names = out / _WRITTEN, {path.relative_to(out).as_posix() for path in written}
    before = set(listing.read_text("utf-8").splitlines()) if listing.exists() else set()
    for folder in ("tables", "figures", "scores"):
        for path in (out / folder).glob("*"):
            if f"{folder}/{path.name}" in before - names:
                path.unlink()
    write_file(listing, "\n".join(sorted(names)).encode())
