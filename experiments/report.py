"""Put both papers' sections in order, and write them as HTML, Markdown, CSV and LaTeX."""

import re
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from pairscore import reports
from pairscore.experiments import seeds, sources
from pairscore.experiments.claims import claims_table
from pairscore.experiments.evaluation import Evaluation, Results
from pairscore.experiments.islands import claims as island_claims
from pairscore.experiments.islands import released
from pairscore.experiments.islands import tables as island_tables
from pairscore.experiments.islands.items import ItemSet
from pairscore.experiments.profiles import PROFILES
from pairscore.experiments.tables import OURS, Gap, Table, published, table
from pairscore.experiments.topic import argument, human_tables, model_tables
from pairscore.experiments.topic import claims as topic_claims
from pairscore.experiments.topic.dataset import NEEDS_VOTES, Dataset
from pairscore.files import atomic_write
from pairscore.io import write_results
from pairscore.reports import Section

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
    item_sets: Sequence[ItemSet]  # our own first
    results: Results
    released_tokens: Mapping[str, pl.DataFrame] | Gap  # the island paper's surprisals, by model
    gpt2_tokens: tuple[str, pl.DataFrame | Gap]  # a model's label, and our surprisals to compare

    @property
    def evaluated(self) -> dict[str, Sequence[Evaluation]]:
        """List the models that could be run."""
        return {label: found for label, found in self.results.items() if not isinstance(found, Gap)}

    @property
    def left_to_right(self) -> dict[str, Sequence[Evaluation]]:
        return {label: found for label, found in self.evaluated.items() if found[0].left_to_right}


def write(out: Path, contents: Contents) -> tuple[Path, list[str]]:
    """Write the report. Return the HTML page, and how to supply each thing that it lacks."""
    body = _sections(contents)
    tables = [block for section in body for block in section.blocks if isinstance(block, Table)]
    remedies = list(dict.fromkeys(gap.remedy for block in tables for gap in block.gaps))
    missing = [r for r in remedies if not any(r != other and other in r for other in remedies)]
    lacking = [Section("What is missing, and how to supply it", missing)] if missing else []
    sections = [_claims(contents), *lacking, *body]

    page = out / "report.html"
    written = reports.export(out / "tables", sections, ("md", "csv", "tex"))
    written += reports.export(out / "figures", sections, ("svg", "pdf"))
    written += _write_scores(out / "scores", contents.results)
    markdown = reports.render_markdown(TITLE, sections).replace("\n![](", "\n![](figures/")
    with atomic_write(out / "report.md") as file:
        file.write(markdown.encode())
    reports.write_page(page, TITLE, sections)
    _remove_stale(out, written)
    return page, missing


def _claims(contents: Contents) -> Section:
    models = contents.left_to_right
    claims = [
        *topic_claims.claims(contents.datasets, models),
        *island_claims.claims(contents.item_sets[0], models, contents.released_tokens),
    ]
    profile = f"Profile “{contents.profile}”. {PROFILES[contents.profile].description}"
    return Section("The papers' claims", [profile, claims_table(claims), _INTRODUCTION])


def _sections(contents: Contents) -> list[Section]:
    results = contents.results
    sections = seeds.sections(contents.evaluated, contents.datasets, contents.item_sets[0])
    judged = [data for data in contents.datasets if data.votes is not NEEDS_VOTES]
    sections += [human_tables.section(data) for data in judged]
    # Tables with figures in them come before those that only say what they need.
    for data in sorted(contents.datasets, key=lambda data: isinstance(data.instances, Gap)):
        ratios = _by_model(results, data.instances, data.key, lambda seed: seed.topic)
        sections.append(model_tables.section(data, ratios))
        if contents.left_to_right and not isinstance(data.instances, Gap):
            variants = {
                label: [seed.arguments[data.key] for seed in found]
                for label, found in contents.left_to_right.items()
            }
            sections.append(argument.section(data, data.instances, variants))
    for items in contents.item_sets:
        regions = _by_model(results, items.frame, items.key, lambda seed: seed.islands)
        sections.append(island_tables.section(items, regions))
    sections.append(released.section(contents.released_tokens, *contents.gpt2_tokens))
    provenance = [_models(results), *_training(contents.evaluated), _data(contents.found)]
    return [*sections, Section("Models and data", provenance)]


def _by_model(
    results: Results,
    stimuli: pl.DataFrame | Gap,
    key: str,
    paper: Callable[[Evaluation], Mapping[str, pl.DataFrame]],
) -> Mapping[str, Sequence[pl.DataFrame] | Gap]:
    """Give each model's results on some stimuli, or what lacks: the stimuli, then the model."""
    if isinstance(stimuli, Gap):
        return dict.fromkeys(results, stimuli)
    return {
        label: found if isinstance(found, Gap) else [paper(seed)[key] for seed in found]
        for label, found in results.items()
    }


def _model_row(label: str, result: Evaluation) -> dict[str, Any]:
    facts, scores = result.provenance, [frame for frame, _ in result.scores.values()]
    return {
        "model": label,
        "seed": str(result.seed) if result.training else None,
        "revision": str(facts["revision"])[:19],
        "method": "left to right" if result.left_to_right else "masked",
        "start token": facts["start_token"],
        "run on": f"{facts['device']}, {facts['dtype']}",
        "unscored": _sentences(scores, pl.col("status") != "ok"),
        "context cut": _sentences(scores, pl.col("^n_truncated$") > 0),
        "with unknown tokens": _sentences(scores, pl.col("n_unknown") > 0),
    }


def _models(results: Results) -> Table:
    rows: list[dict[str, Any]] = []
    for label, found in results.items():
        if isinstance(found, Gap):
            rows.append({"model": label, "seed": None, "revision": found})
        else:
            rows += [_model_row(label, seed) for seed in found]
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


def _training(models: Mapping[str, Sequence[Evaluation]]) -> list[Table]:
    rows, note = [], ""
    for label, found in models.items():
        runs = [seed.training for seed in found if seed.training]
        if not runs:
            continue
        recipe = runs[0].recipe
        shape = (runs[0].parameters / 1e6, recipe.layers, recipe.width, recipe.vocab_size)
        sizes = dict(zip(_SIZES, (*shape, recipe.updates, recipe.batch_tokens), strict=True))
        perplexity = statistics.mean(run.valid_perplexity for run in runs)
        rows.append({"source": OURS, "model": label, **sizes, "validation perplexity": perplexity})
        note = f"Ours were trained on {runs[0].text}. The perplexity is the mean over seeds."
    title = "Table 9. The trained models"
    return [table("topic-table9", title, rows + _PAPER_TABLE_9, note, 1)] if rows else []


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


def _write_scores(folder: Path, results: Results) -> list[Path]:
    """Write every score, in files that `pairscore compare` and `report` read."""
    folder.mkdir(exist_ok=True)
    written = []
    for number, (label, found) in enumerate(results.items(), 1):
        if isinstance(found, Gap):
            continue
        model = re.sub(r"\W+", "-", Path(label).name.lower()).strip("-")
        for result in found:
            ending = f"-seed{result.seed}" if result.seed else ""
            for stem, (frame, provenance) in result.scores.items():
                written.append(folder / f"{stem}-{number}-{model}{ending}.parquet")
                write_results(frame, written[-1], provenance, overwrite=True)
    return written


def _remove_stale(out: Path, written: Sequence[Path]) -> None:
    listing, names = out / _WRITTEN, {path.relative_to(out).as_posix() for path in written}
    before = set(listing.read_text("utf-8").splitlines()) if listing.exists() else set()
    for folder in ("tables", "figures", "scores"):
        for path in (out / folder).glob("*"):
            if f"{folder}/{path.name}" in before - names:
                path.unlink()
    with atomic_write(listing) as file:
        file.write("\n".join(sorted(names)).encode())
