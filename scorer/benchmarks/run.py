"""Score benchmarks as ordinary jobs, one for each model and benchmark, and gather the results."""

import contextlib
import logging
import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from pairscore import __version__
from pairscore.benchmarks import report
from pairscore.benchmarks.definition import BUNDLED, Benchmark, find_benchmark
from pairscore.benchmarks.inputs import Inputs, find_files, prepare
from pairscore.benchmarks.results import SCHEMAS, Scored, compare_options, measure
from pairscore.benchmarks.sources import DataUnavailable
from pairscore.errors import PairscoreError
from pairscore.io import check_output, write_results
from pairscore.io.record import sidecar
from pairscore.jobs.backends import Backends
from pairscore.jobs.job import Job, Running, unfinished
from pairscore.jobs.run import is_done, run_job
from pairscore.jobs.stage import open_sources
from pairscore.names import SOURCE_COLUMN
from pairscore.options import count, declared
from pairscore.progress import Stopwatch
from pairscore.reports import write_page
from pairscore.settings import ModelSettings, take_models
from pairscore.stats.question import Question

REPORT = "report.html"
_log = logging.getLogger("pairscore")


@dataclass(frozen=True)
class Outcome:
    benchmarks: list[Benchmark]
    tables: dict[str, pl.DataFrame]
    left_out: dict[Path, dict[str, int]]  # items, by the file of their scores and by cause


def evaluate(
    benchmarks: str | Iterable[str],
    model: Any,
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> dict[str, pl.DataFrame]:
    """Run `pairscore eval`, and return its tables `summary`, `breakdown` and `versus`.

    `model` is a name, a folder, a list of these, a `Scorer`, or a model in memory with its
    `tokenizer`. The last two are scored with their present weights at each call. Without `out`,
    nothing is kept.
    """
    names = [benchmarks] if isinstance(benchmarks, str | os.PathLike) else list(benchmarks)
    with contextlib.ExitStack() as stack:
        folder = out or stack.enter_context(tempfile.TemporaryDirectory(prefix="pairscore-"))
        engine = None
        if isinstance(model, str | os.PathLike | list | tuple):
            models = take_models(options := options | {"model": model})
        else:
            from pairscore.api import Scorer

            if options.get("ray"):  # its workers would load the weights that the name stands for
                raise PairscoreError("ray needs a model's name or folder, and not a loaded model")
            own = {name: options.pop(name) for name in options.keys() & declared(ModelSettings)}
            if not isinstance(model, Scorer):
                model = Scorer(model, **own)
            elif fixed := own.keys() - {"name"}:
                raise PairscoreError(f"give {min(fixed)} to the Scorer, and not to evaluate")
            engine = stack.enter_context(model.lend())
            models = (replace(engine.settings, name=own.get("name", engine.settings.name)),)
            options = model.call_defaults | options
        evaluation = Evaluation(Path(folder), models, options, engine)
        return evaluation.run(list(map(os.fspath, names)), keep=out is not None).tables


@dataclass
class Evaluation:
    folder: Path
    models: Sequence[ModelSettings]
    options: dict[str, Any]  # of every job, and `offline`
    engine: Any = None  # of a model that is loaded already
    _inputs: dict[str, Inputs] = field(default_factory=dict)

    def run(self, names: Sequence[str], keep: bool = True) -> Outcome:
        """Check everything, score what is missing, and write the tables and the report."""
        self.options = {
            k: v for k, v in self.options.items() if v is not None and v is not False and v != ()
        }
        if "limit" in self.options:
            self.options["limit"] = _limit(self.options["limit"])
        found = _find_all(names, self.options.pop("offline", False))
        benchmarks = [benchmark for benchmark, _ in found]
        self._check(found)
        with Backends(self.engine) as backends:
            for settings in self.models:
                for benchmark in benchmarks:
                    self._score(benchmark, settings, backends)
        runs = {each.name: [self._scored(each, m) for m in self.models] for each in benchmarks}
        parts = [measure(each, self._inputs[each.name], runs[each.name]) for each in benchmarks]
        tables = {name: pl.concat(rows[name] for rows, _ in parts) for name in SCHEMAS}
        if keep:
            self._write(benchmarks, tables)
        left_out = {path: causes for _, counts in parts for path, causes in counts.items()}
        return Outcome(benchmarks, tables, left_out)

    def _check(self, found: list[tuple[Benchmark, list[Path]]]) -> None:
        """Refuse, before any model loads, what a definition, its data or the folder has wrong."""
        for benchmark, files in found:
            try:
                (self.folder / benchmark.name).mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise PairscoreError(f"cannot write in {self.folder}: {error.strerror}") from error
            try:
                self._check_benchmark(benchmark, files)
            except PairscoreError as error:
                raise PairscoreError(f"{benchmark.name}: {error}") from error
        paths = [self._scored(found[0][0], settings).path for settings in self.models]
        if len({str(path).lower() for path in paths}) < len(paths):
            raise PairscoreError("two models would share a file's name; give each a --name")
        # An earlier evaluation's tables and report are made again from the scores.
        if not (self.options.get("overwrite") or sidecar(self.folder / "summary.csv").exists()):
            for name in (REPORT, *(f"{table}.csv" for table in SCHEMAS)):
                if (self.folder / name).exists():
                    raise PairscoreError(
                        f"{self.folder / name} exists; add --overwrite to replace it"
                    )

    def _check_benchmark(self, benchmark: Benchmark, files: list[Path]) -> None:
        Question.of(compare_options(benchmark))
        users_own = {*declared(ModelSettings), *declared(Running)} - {"bos", "separator"}
        if fixed := benchmark.score.keys() & users_own:
            raise PairscoreError(f"a definition cannot set {min(fixed)}")
        separator = self.models[0].separator
        options = self.options | ({"separator": separator} if separator is not None else {})
        self._inputs[benchmark.name] = prepare(
            benchmark, files, self.folder / benchmark.name, options
        )
        job = self._job(benchmark, self.models[0])
        check_output(job.output, job.files_read, overwrite=True)
        with contextlib.ExitStack() as stack:
            columns = open_sources(job, stack)[1].rows.columns
        if benchmark.folder != BUNDLED and benchmark.by not in (None, SOURCE_COLUMN, *columns):
            raise PairscoreError(f"its data has no column {benchmark.by!r}, which `by` names")

    def _scored(self, benchmark: Benchmark, settings: ModelSettings) -> Scored:
        model = settings.name or settings.model
        stem = "@".join(filter(None, [model.strip("./\\") or "model", settings.revision]))
        name = re.sub(r"[^\w.@+-]", "--", stem)[-180:]
        return Scored(model, settings.revision, self.folder / benchmark.name / f"{name}.parquet")

    def _job(self, benchmark: Benchmark, settings: ModelSettings) -> Job:
        """Make the job. A definition's `bos` and `separator` apply unless the user chose others."""
        inputs, plain = self._inputs[benchmark.name], ModelSettings(settings.model)
        chosen: dict[str, Any] = {
            name: v for name, v in vars(settings).items() if v != getattr(plain, name)
        }
        output = self._scored(benchmark, settings).path
        chosen["model"] = settings.model
        job = Job.of(inputs.files, output, **inputs.options | chosen)
        ours = replace(settings, bos=job.models[0].bos, separator=job.models[0].separator)
        return replace(job, models=(ours,))

    def _score(self, benchmark: Benchmark, settings: ModelSettings, backends: Backends) -> None:
        job = self._job(benchmark, settings)
        scored = self._scored(benchmark, settings)
        if benchmark.masked_method and settings.method == "auto":
            job = self._with_method(job, benchmark, backends)
        if self.engine is not None:  # nothing stored tells whether its weights have changed
            job = replace(job, running=replace(job.running, restart=True))
        elif is_done(job, backends):
            _log.info("%s, %s: scored already", benchmark.name, scored.label)
            return
        if scored.path.exists() and not (job.running.overwrite or unfinished(scored.path).exists()):
            raise PairscoreError(
                f"{scored.path} has scores from other data, options or weights; add --overwrite "
                "to replace them, or choose another folder"
            )
        _log.info("%s, %s", benchmark.name, scored.label)
        run_job(job, backends)

    def _with_method(self, job: Job, benchmark: Benchmark, backends: Backends) -> Job:
        """Give a masked LM the method of the benchmark's paper."""
        settings = job.models[0]
        default = backends.open(job, settings, Stopwatch()).provenance["method"]
        if {default, benchmark.masked_method} != {"pll", "pll-word"}:
            return job
        return replace(job, models=(replace(settings, method=str(benchmark.masked_method)),))

    def _write(self, benchmarks: list[Benchmark], tables: dict[str, pl.DataFrame]) -> None:
        provenance = {
            "version": __version__,
            "limit": self.options.get("limit"),
            "benchmarks": {each.name: self._inputs[each.name].files for each in benchmarks},
        }
        plain = self.options.get("plain_csv", False)
        for name, table in tables.items():
            path = self.folder / f"{name}.csv"
            write_results(table, path, provenance, overwrite=True, plain_csv=plain)
        sections = report.sections(benchmarks, tables, self.options.get("limit"))
        write_page(self.folder / REPORT, "Benchmarks", sections)


def _limit(given: Any) -> int:
    try:
        return count(given)
    except ValueError as error:
        raise PairscoreError(f"limit {error}, not {given!r}") from None


def _find_all(names: Sequence[str], offline: bool) -> list[tuple[Benchmark, list[Path]]]:
    """Find each `NAME[=PATH]`, or refuse with a list of all the data that is missing."""
    if not names:
        raise PairscoreError("no benchmark was named; `pairscore eval --list` shows them")
    asked = [(find_benchmark(name), path) for name, _, path in (n.partition("=") for n in names)]
    if len({benchmark.name for benchmark, _ in asked}) < len(asked):
        raise PairscoreError("a benchmark is named twice")
    found, missing = [], []
    for benchmark, path in asked:
        try:
            given = Path(path).expanduser() if path else None
            found.append((benchmark, find_files(benchmark, given, offline)))
        except DataUnavailable as error:
            missing.append(f"{benchmark.name}: {error} {benchmark.name}=PATH names a local copy.")
    if missing:
        raise DataUnavailable("\n".join(["nothing was scored, since data is missing.", *missing]))
    return found
