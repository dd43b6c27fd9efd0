"""The subcommands of `pairscore reproduce` that collect new は/が judgments from people."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pairscore.cli.help import Decorator, stacked
from pairscore.cli.options import dialect_options, plain_csv_option
from pairscore.errors import PairscoreError
from pairscore.settings import SETTINGS, Dialect

if TYPE_CHECKING:
    import polars as pl

log = logging.getLogger("pairscore")

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_NEW_FILE = click.Path(dir_okay=False, path_type=Path)
_NEW_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command("instances")
@click.argument("folders", nargs=-1, required=True, type=_FOLDER, metavar="FOLDER...")
@click.option("-o", "--out", type=_NEW_FILE, help="[default: standard output]")
@click.option("--overwrite", is_flag=True, help="Replace OUT.")
def instances_(folders: tuple[Path, ...], out: Path | None, overwrite: bool) -> None:
    """Build は/が instances from folders of .knp or .ntc files."""
    from pairscore.experiments.topic import corpora
    from pairscore.io import check_output, write_results

    check_output(out, (), overwrite)
    frame = corpora.folder_instances(folders)
    write_results(frame, out, {"corpora": [str(f) for f in folders]}, overwrite=overwrite)
    log.info(f"{frame.height:,} instances, {frame.filter(original='TOP').height:,} of them with は")


@click.command()
@click.argument("instances", type=_FILE)
@click.option("-o", "--out", type=_NEW_FOLDER, required=True, help="A new folder.")
@click.option(
    "--setting",
    "settings",
    type=click.Choice(SETTINGS),
    multiple=True,
    help="May be repeated. [default: all three]",
)
@click.option("--sample", type=click.IntRange(1), help="Only this many instances, at random.")
@click.option(
    "--page-size",
    type=click.IntRange(2),
    default=10,
    show_default=True,
    help="Questions on a page, its validation question included.",
)
@click.option("--validation", type=_FILE, help="Validation questions. [default: bundled ones]")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@plain_csv_option
@dialect_options
def export(
    instances: Path,
    out: Path,
    settings: tuple[str, ...],
    sample: int | None,
    page_size: int,
    validation: Path | None,
    seed: int,
    plain_csv: bool,
    dialect: Dialect,
) -> None:
    """Write the fill-in task: questions.csv for the workers, and key.json for you."""
    import random

    from pairscore.experiments.crowd import judgments, tasks

    frame = judgments.read_instances(instances, dialect)
    if sample is not None:
        if sample > frame.height:
            raise PairscoreError(f"--sample is {sample}, but {instances} has {frame.height} rows")
        frame = frame[sorted(random.Random(seed).sample(range(frame.height), sample))]
    checks = tasks.read_validation(
        validation or tasks.BUNDLED_VALIDATION, dialect if validation else None
    )
    chosen = [setting for setting in SETTINGS if setting in (settings or SETTINGS)]
    pages = tasks.make_pages(frame, checks, chosen, page_size, seed)
    tasks.write(out, pages, frame, plain_csv)
    log.info(
        f"{pages.height:,} questions on {pages['page'].n_unique():,} pages are in "
        f"{out / tasks.QUESTIONS}. Keep {tasks.KEY} from the workers."
    )


def _answer_options(drop: float) -> Decorator:
    return stacked(
        click.argument("export_folder", type=_FOLDER),
        click.argument("files", nargs=-1, required=True, type=_FILE, metavar="ANSWERS..."),
        click.option("-o", "--out", type=_NEW_FILE, help="[default: standard output]"),
        click.option("--overwrite", is_flag=True, help="Replace the output."),
        click.option(
            "--min-validation",
            type=click.FloatRange(0, 1),
            default=0.8,
            show_default=True,
            help="The share of validation questions that a worker must get right.",
        ),
        click.option(
            "--drop",
            type=click.FloatRange(0, 1, max_open=True),
            default=drop,
            show_default=True,
            help="The share of the remaining workers to drop, least competent by MACE first.",
        ),
        click.option("--seed", type=click.IntRange(0), default=0, show_default=True),
    )


def _log_workers(workers: "pl.DataFrame") -> None:
    for (session,), part in workers.group_by("session", maintain_order=True):
        reasons = part["reason"].drop_nulls().value_counts(sort=True).iter_rows()
        dropped = "".join(f"; {reason}: {count:,}" for reason, count in reasons)
        log.info(f"{session}: kept {part['kept'].sum():,} of {part.height:,} workers{dropped}")


@click.command()
@_answer_options(drop=0.2)
@dialect_options
def screen(
    export_folder: Path,
    files: tuple[Path, ...],
    out: Path | None,
    overwrite: bool,
    dialect: Dialect,
    **rules: Any,
) -> None:
    """List the workers of a trial task, and which of them qualify."""
    from pairscore.experiments.crowd import answers, tasks
    from pairscore.io import check_output, write_results

    check_output(out, files, overwrite)
    given = answers.read(files, tasks.read_key(export_folder), dialect)
    workers = answers.rate_workers(given, **rules)
    _log_workers(workers)
    write_results(workers, out, rules, overwrite=overwrite)


@click.command("import")
@_answer_options(drop=0.3)
@click.option(
    "--min-votes",
    type=click.IntRange(1),
    default=4,
    show_default=True,
    help="Drop an instance with fewer votes than this in any setting.",
)
@dialect_options
def import_(
    export_folder: Path,
    files: tuple[Path, ...],
    out: Path | None,
    overwrite: bool,
    dialect: Dialect,
    min_votes: int,
    **rules: Any,
) -> None:
    """Turn answers (columns worker, question, answer) into votes for --judgments."""
    from pairscore.experiments.crowd import answers, tasks
    from pairscore.io import check_output, write_results

    check_output(out, files, overwrite)
    key = tasks.read_key(export_folder)
    given = answers.read(files, key, dialect)
    workers = answers.rate_workers(given, **rules)
    _log_workers(workers)
    votes = answers.count_votes(given, workers, key, min_votes)
    if votes.is_empty():
        raise PairscoreError(
            f"no instance has {min_votes} votes from kept workers in each setting; collect more "
            "answers, or lower --min-votes, --drop or --min-validation"
        )
    log.info(f"kept {votes['item'].n_unique():,} of {key.instances.height:,} instances")
    write_results(votes, out, rules | {"min_votes": min_votes}, overwrite=overwrite)


COMMANDS = (instances_, export, screen, import_)
