"""`pairscore reproduce`: gather the data, run each model, and write the report."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from filelock import FileLock, Timeout

from pairscore.benchmarks.sources import DataUnavailable
from pairscore.errors import PairscoreError
from pairscore.experiments import models, report, sources
from pairscore.experiments.crowd import judgments
from pairscore.experiments.evaluation import Evaluation, author_tokens, evaluate, is_gpt2
from pairscore.experiments.islands import items
from pairscore.experiments.profiles import FULL_SIZE, GPT2, PROFILES, SCALED_DOWN
from pairscore.experiments.tables import Gap
from pairscore.experiments.topic import corpora, ntc
from pairscore.experiments.topic.dataset import NEEDS_VOTES, Dataset, authors_dataset
from pairscore.settings import Dialect

log = logging.getLogger("pairscore")

Found = dict[str, sources.Copy | Gap]

_VOTES, _ISLANDS = "ntc_topicalization", "lign167_project"
_NEEDS_TEXT = Gap(
    "needs training text",
    "Put KWDLC or WikipediaAnnotatedCorpus in PAIRSCORE_DATA, or set CORPUS (or --corpus) to a "
    "Japanese text file.",
)
_NEEDS_GPT2 = Gap(
    "needs the model",
    f"To compare token surprisals, name {GPT2}, or a folder called {Path(GPT2).name}, in MODELS.",
)


@dataclass(frozen=True)
class Options:
    out: Path
    profile: str = "default"
    models: tuple[str, ...] = ()  # in place of the profile's; "default" stands for those
    corpus: Path | None = None
    ntc_dir: Path | None = None
    judgments: Path | None = None
    dialect: Dialect | None = None  # of the judgments
    offline: bool = False
    device: str = "auto"


@dataclass(frozen=True)
class Outcome:
    page: Path
    missing: list[str]  # what the report lacks, and how to supply it
    failed: list[str]  # models that the user named and that could not be run


def run(options: Options) -> Outcome:
    names = _model_names(options)
    if options.ntc_dir is not None:
        ntc.article_files(options.ntc_dir)  # a mistyped folder fails before anything is fetched
    own = [judgments.read_dataset(options.judgments, options.dialect)] if options.judgments else []
    with _locked(options.out):
        found = {name: _find(name, options) for name in (_VOTES, *corpora.OPEN_CORPORA, _ISLANDS)}
        datasets = [authors_dataset(_path(found[_VOTES]), options.ntc_dir), *own]
        datasets.append(_held_out(found, options))
        release = _path(found[_ISLANDS])
        item_sets = [items.bundled(), items.authors(release)]
        theirs = release if isinstance(release, Gap) else items.released_tokens(release)

        runs = _training_runs(names, found, datasets, options)
        if not isinstance(runs, Gap):
            models.announce_training_time(runs, options.device)
        results: dict[str, list[Evaluation] | Gap] = {}
        ours: tuple[str, pl.DataFrame | Gap] = GPT2, _NEEDS_GPT2
        for name in names:
            label = models.label_of(name)
            if name in models.PRESETS:
                results[label] = _run_preset(name, runs, datasets, item_sets, options)
                continue
            try:
                subject = models.find(name, options.out / "cache", options.device)
                results[label] = [evaluate(subject, datasets, item_sets)]
                if is_gpt2(name):
                    ours = label, author_tokens(subject, item_sets[-1])
            except PairscoreError as error:
                results[label] = gap = models.unavailable(name, error)
                if is_gpt2(name):
                    ours = label, gap

        contents = report.Contents(
            options.profile, found, datasets, item_sets, results, theirs, ours
        )
        page, missing = report.write(options.out, contents)
    asked = [name for name in names if name in options.models]
    return Outcome(
        page, missing, [n for n in asked if isinstance(results[models.label_of(n)], Gap)]
    )


def _model_names(options: Options) -> list[str]:
    defaults = PROFILES[options.profile].models
    groups = (defaults if name == "default" else (name,) for name in options.models or ("default",))
    names = list(dict.fromkeys(name for group in groups for name in group))
    if options.corpus is None and (large := [name for name in names if name in FULL_SIZE]):
        raise PairscoreError(
            f"training {', '.join(large)} at full size needs a large corpus: set CORPUS (or "
            "--corpus) to a UTF-8 text file with one paragraph a line"
        )
    if options.corpus is not None and not set(names) & set(models.PRESETS):
        raise PairscoreError(f"--corpus trains presets, but none of {', '.join(names)} is one")
    return names


@contextlib.contextmanager
def _locked(out: Path) -> Iterator[None]:
    try:
        out.mkdir(parents=True, exist_ok=True)
        with FileLock(out / ".lock").acquire(blocking=False):
            yield
    except Timeout as error:
        raise PairscoreError(f"another `pairscore reproduce` is writing to {out}") from error
    except OSError as error:
        raise PairscoreError(f"{error.filename or out}: {error.strerror or error}") from error


def _find(name: str, options: Options) -> sources.Copy | Gap:
    try:
        return sources.locate(name, offline=options.offline)
    except DataUnavailable as error:
        return Gap(f"needs {name}", str(error))


def _path(copy: sources.Copy | Gap) -> Path | Gap:
    return copy if isinstance(copy, Gap) else copy.path


def _open_corpora(found: Found) -> dict[str, sources.Copy] | Gap:
    """Give those of the two open corpora that are at hand."""
    copies = {name: found[name] for name in corpora.OPEN_CORPORA}
    remedy = " ".join(copy.remedy for copy in copies.values() if isinstance(copy, Gap))
    at_hand = {name: copy for name, copy in copies.items() if not isinstance(copy, Gap)}
    return at_hand or Gap("needs the open corpora", remedy)


def _held_out(found: Found, options: Options) -> Dataset:
    copies = _open_corpora(found)
    if isinstance(copies, Gap):
        return Dataset("open", "held-out documents of the open corpora", copies, NEEDS_VOTES)
    buckets = corpora.HELD_OUT[: PROFILES[options.profile].held_out_percent]
    return Dataset(
        "open",
        f"held-out documents of {' and '.join(copies)}",
        corpora.open_instances(copies, buckets, options.out / "cache"),
        NEEDS_VOTES,
        "These corpora stand in for NTC. They are web and Wikipedia text, not news, so the "
        "paper's rows are a point of reference and not a target. Models that we train have seen "
        "none of these documents; a pretrained model may have.",
    )


def _training_text(
    found: Found, datasets: Sequence[Dataset], options: Options
) -> models.TrainingText | Gap:
    evaluated = corpora.evaluated_sentences(
        data.instances for data in datasets if not isinstance(data.instances, Gap)
    )
    folder, valid = options.out / "cache", None
    if options.corpus is not None:
        name = options.corpus.name
        train, kept, dropped = corpora.write_user_text(options.corpus, evaluated, folder)
    else:
        copies = _open_corpora(found)
        if isinstance(copies, Gap):
            return _NEEDS_TEXT
        name = " and ".join(copies)
        (train, kept, dropped), (valid, n_valid, _) = (
            corpora.write_text(corpora.open_text(copies, part), evaluated, folder)
            for part in (corpora.TRAINING, corpora.VALIDATION)
        )
        valid = valid if n_valid else None
    if not kept:
        raise PairscoreError(f"{name} has no text to train on, besides evaluated sentences")
    description = (
        f"{kept:,} documents or paragraphs of {name}; {dropped:,} more were left out because they "
        "share a sentence with an evaluated instance"
    )
    return models.TrainingText(train, valid, description)


def _training_runs(
    names: Sequence[str], found: Found, datasets: Sequence[Dataset], options: Options
) -> list[models.TrainingRun] | Gap:
    """Plan a run for each seed of each preset among the named models."""
    presets = [name for name in names if name in models.PRESETS]
    if not presets:
        return []
    text = _training_text(found, datasets, options)
    if isinstance(text, Gap):
        return text
    profile, runs = PROFILES[options.profile], []
    for preset in presets:
        seeds, overrides = (profile.seeds, profile.overrides) if preset in SCALED_DOWN else (1, {})
        runs += [
            models.TrainingRun(preset, seed, text, overrides, options.out) for seed in range(seeds)
        ]
    return runs


def _run_preset(
    preset: str,
    runs: Sequence[models.TrainingRun] | Gap,
    datasets: Sequence[Dataset],
    item_sets: Sequence[items.ItemSet],
    options: Options,
) -> list[Evaluation] | Gap:
    """Train the models. A failure is a fault in the corpus or the machine, and ends the run."""
    if isinstance(runs, Gap):
        return runs
    own = (run for run in runs if run.preset == preset)
    return [evaluate(run.train(options.device), datasets, item_sets) for run in own]
