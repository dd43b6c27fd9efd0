"""Declares everything a user can ask of stored scores. Light enough for `--help` to import."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pairscore.errors import PairscoreError
from pairscore.options import Options, declared, number, option, refuse_unknown, take
from pairscore.settings import Dialect

if TYPE_CHECKING:
    from pairscore.stats.bootstrap import Bootstrap

STATS = ("accuracy", "preference", "contrasts", "effects", "perplexity")
MEASURES = ("sum", "mean", "sqrt", "char", "byte", "slor", "shared")
DOUBTS = ("unknown", "truncated", "crossed", "close")
MAX_SPILL = 100
_NOT_WITH_RT = (
    "stats",
    "at",
    "measure",
    "contrasts",
    "interaction",
    "delta",
    "ratings",
    "gold",
    "labels",
)

# The headings of `--help`, in its order.
ITEMS = "Items and groups"
MEASURED = "What is measured"
TESTS = "Tests"
HUMAN = "Human judgments and reading times"
INTERVALS = "Intervals"
HEADINGS = (ITEMS, MEASURED, TESTS, HUMAN, INTERVALS)


def distinct_names(given: Any, size: int | None = None) -> tuple[str, ...]:
    """Convert a list of names, or one string with commas between them."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        given = str(given).split(",") if given != "" else ()
    names = tuple(str(name).strip() for name in given)
    if len(set(names)) < len(names):
        raise ValueError("must have no name twice")
    if names and size not in (None, len(names)):
        raise ValueError(f"takes {size} names")
    return names


def _pairs(given: Any) -> tuple[tuple[str, ...], ...]:
    """Convert a list of pairs of names, or one pair."""
    if isinstance(given, str) or all(isinstance(name, str) and "," not in name for name in given):
        given = [given]
    return tuple(dict.fromkeys(distinct_names(pair, 2) for pair in given if pair))


def _from_zero(given: Any) -> int:
    if not (value := number(given)).is_integer() or not 0 <= value < 2**53:
        raise ValueError("must be a whole number from 0")
    return int(value)


def _base(given: Any) -> int:
    if number(given) not in (0, 1):
        raise ValueError("must be 0 or 1")
    return int(number(given))


def _names(
    help: str, heading: str | None, metavar: str, size: int | None = None, **more: Any
) -> Any:
    convert = partial(distinct_names, size=size)
    return option((), help, heading, metavar=metavar, convert=convert, repeatable=True, **more)


_column = partial(option, None, metavar="COL")


@dataclass(frozen=True)
class Question(Options):
    """The options of `compare` and `report`."""

    stats: tuple[str, ...] = _names(
        f"The tables to give, of {', '.join(STATS)}. [default: what suits the scores]",
        None,
        "NAME,...",
        choices=STATS,
        flags=("--stat",),
    )
    by: tuple[str, ...] = _names("Group by these columns, as well as by model.", ITEMS, "COL,...")
    item: tuple[str, ...] = _names("The columns that name an item.", ITEMS, "COL,...")
    factors: tuple[str, ...] = _names(
        "The columns that cross to make the condition: gives every main effect and interaction.",
        ITEMS,
        "COL,...",
    )
    conditions: tuple[str, ...] = _names("The conditions to use; A should win.", ITEMS, "A,B,...")
    region: tuple[str, ...] = _names(
        "Use these regions only: names, or places from 1.", MEASURED, "NAME,..."
    )
    measure: str | None = option(
        None,
        "Scores summed; per token, root of the tokens, character or byte; SLOR; or summed over the "
        "tokens that a pair shares. [default: sum, but mean for a preference of TOP over NOM]",
        MEASURED,
        choices=MEASURES,
    )
    at: str | None = _column(
        "In word scores, use the word or phrase that COL spells or numbers.", MEASURED
    )
    at_base: int | None = option(
        None, "The first word's place. [default: 1]", MEASURED, metavar="0|1", convert=_base
    )
    spill: int = option(
        0,
        "Add the N words after that of --at. With --rt, the N words before each.",
        MEASURED,
        metavar="N",
        convert=_from_zero,
    )
    keep: tuple[str, ...] = _names(
        f"Count the items that are left out as {', '.join(DOUBTS)}.",
        MEASURED,
        "REASON,...",
        choices=DOUBTS,
    )
    contrasts: tuple[tuple[str, ...], ...] = option(
        (),
        "Test the surprisal of A minus that of B.",
        TESTS,
        metavar="A,B",
        convert=_pairs,
        repeatable=True,
        flags=("--contrast",),
    )
    interaction: tuple[str, ...] = _names("Test (A - B) - (C - D).", TESTS, "A,B,C,D", 4)
    delta: tuple[str, ...] = _names("The preference in S1 minus that in S2.", TESTS, "S1,S2", 2)
    setting: str | None = _column("The settings of --delta. [default: setting]", TESTS)
    ratings: str | None = _column("Correlate with this column of human ratings.", HUMAN)
    gold: str | None = _column(
        "Each item's right condition: gives F1, and accuracy with --stat accuracy.", HUMAN
    )
    gold_base: int | None = option(
        None,
        "The gold label is a condition's place, from 0 or 1.",
        HUMAN,
        metavar="0|1",
        convert=_base,
    )
    labels: str | None = _column("Acceptability, 1 or 0: gives AUC and MCC.", HUMAN)
    rt: str | None = _column("Regress these reading times on the words' surprisal.", HUMAN)
    baseline: tuple[str, ...] = _names(
        "The other predictors of --rt, or none. [default: length, and frequency if it was scored]",
        HUMAN,
        "COL,...",
    )
    human: Any = option(  # noqa: RUF009
        None,
        "The table with those columns. [default: the scores]",
        HUMAN,
        metavar="FILE",
        convert=lambda given: Path(given) if isinstance(given, str) else given,
    )
    interval: str = option(
        "wilson",
        "Intervals by formula (Wilson, adjusted Wald and t), or by a bootstrap.",
        INTERVALS,
        choices=("wilson", "bootstrap"),
    )
    confidence: float = option(
        0.95, "The intervals' level. [default: 0.95]", INTERVALS, metavar="P", convert=number
    )
    resamples: int = option(
        2000, "For the bootstrap. [default: 2000]", INTERVALS, metavar="N", convert=_from_zero
    )
    seed: int = option(
        0,
        "For the bootstrap and for folds. [default: 0]",
        INTERVALS,
        metavar="N",
        convert=_from_zero,
    )
    dialect: Dialect = field(default_factory=Dialect)  # of the scores and of `human`
    # These two are set by `settle`.
    multiple_choice: bool = False  # accuracy is that of the gold condition
    topic: bool = False  # the conditions are TOP and NOM, so Fujihara et al.'s definitions hold

    @classmethod
    def of(cls, options: dict[str, Any]) -> "Question":
        """Make a question of a caller's keywords, among which are the dialect's."""
        given: dict[str, Any] = dict(options)
        given.setdefault("dialect", take(Dialect, given))
        refuse_unknown(given.keys() - {"dialect", *declared(cls)}, "compare")
        return cls(**given)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.conditions) == 1:
            raise PairscoreError("--conditions takes at least two names, the expected one first")
        if self.human is not None and not self.judged:
            raise PairscoreError(
                "with --human, name its column with --ratings, --gold, --labels or --rt"
            )
        for flag, given, needed, present in (
            ("--spill", self.spill, "--at or --rt", self.at or self.rt),
            ("--at-base", self.at_base is not None, "--at", self.at),
            ("--gold-base", self.gold_base is not None, "--gold", self.gold),
            ("--baseline", self.baseline, "--rt", self.rt),
            ("--stat effects", "effects" in self.stats, "--factors", self.factors),
        ):
            if given and not present:
                raise PairscoreError(f"{flag} needs {needed}")
        if self.spill > MAX_SPILL:
            raise PairscoreError(f"--spill is at most {MAX_SPILL} words, not {self.spill}")
        if self.at and self.region and self.region != self.critical_places:
            raise PairscoreError("--at and --region each choose a part of the sentence; give one")
        if self.rt and (others := [name for name in _NOT_WITH_RT if getattr(self, name)]):
            flag = (*declared(self)[others[0]].flags, f"--{others[0]}")[0]
            raise PairscoreError(f"--rt is an analysis of its own, so leave out {flag}")
        _ = self.bootstrap  # which checks its own options

    def recorded_options(self) -> dict[str, Any]:
        """Return the options that have a value, the dialect's too, for a provenance."""
        options = {name: getattr(self, name) for name in declared(self)} | vars(self.dialect)
        if self.human is not None:
            options["human"] = str(self.human) if isinstance(self.human, Path) else "a table"
        return {name: value for name, value in options.items() if value not in (None, ())}

    @property
    def judged(self) -> tuple[str, ...]:
        """List the columns of human data that are asked for."""
        return tuple(filter(None, (self.ratings, self.gold, self.labels, self.rt)))

    @property
    def columns(self) -> tuple[str, ...]:
        """List every column that an option names."""
        single = filter(None, (self.at, self.setting))
        return (*self.by, *self.item, *self.factors, *self.baseline, *single, *self.judged)

    @property
    def preference_measure(self) -> str:
        """Give the measure of `preference`, `delta`, `correlation`, `f1` and `labels`."""
        return self.measure or ("mean" if self.topic else "sum")

    @property
    def t_intervals(self) -> bool:
        """Say whether intervals come from a formula, such as Student's, where there is one."""
        return self.interval != "bootstrap"

    @property
    def tested(self) -> list[str]:
        """List the conditions that the contrasts and the interaction name."""
        return list(dict.fromkeys(chain(*self.contrasts, self.interaction)))

    @property
    def compared(self) -> list[str]:
        """List every condition that some table is about."""
        return list(dict.fromkeys([*self.conditions, *self.tested]))

    @property
    def critical_places(self) -> tuple[str, ...]:
        """Name the region of `at`, and that of each word of `spill`."""
        return (f"word at {self.at}", *(f"spillover {n + 1}" for n in range(self.spill)))

    @property
    def critical_region(self) -> str:
        """Name the region that the words of `at` and `spill` make up."""
        return f"word at {self.at}" + (f" + {self.spill} more" if self.spill else "")

    @property
    def bootstrap(self) -> "Bootstrap":
        from pairscore.stats.bootstrap import Bootstrap

        return Bootstrap(self.resamples, self.confidence, self.seed)
