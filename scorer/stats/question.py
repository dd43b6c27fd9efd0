"""Everything a user can ask of stored scores."""

from dataclasses import dataclass, field
from itertools import chain
from numbers import Integral
from typing import Any

from pairscore.errors import PairscoreError
from pairscore.settings import Dialect, take
from pairscore.stats.bootstrap import Bootstrap

STATS = ("accuracy", "preference", "contrasts")
MEASURES = ("sum", "mean", "char", "byte", "slor")
_LISTS = ("stats", "by", "item", "factors", "conditions", "region", "interaction", "delta")


@dataclass(frozen=True)
class Question:
    """The options of `compare` and `report`. A list may also be written "A,B"."""

    stats: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    item: tuple[str, ...] = ()
    factors: tuple[str, ...] = ()
    conditions: tuple[str, ...] = ()
    region: tuple[str, ...] = ()
    measure: str | None = None
    contrasts: tuple[tuple[str, ...], ...] = ()
    interaction: tuple[str, ...] = ()
    delta: tuple[str, ...] = ()
    setting: str | None = None
    ratings: str | None = None
    gold: str | None = None
    human: Any = None
    interval: str = "wilson"
    confidence: float = Bootstrap.confidence
    resamples: int = Bootstrap.resamples
    seed: int = Bootstrap.seed
    at: str | None = None
    at_base: int = 1
    spill: int = 0
    labels: str | None = None
    dialect: Dialect = field(default_factory=Dialect)  # of the scores and of `human`
    multiple_choice: bool = False  # accuracy is that of the gold condition; set by `settle`

    @classmethod
    def of(cls, options: dict[str, Any]) -> "Question":
        """From a caller's keywords, among which are the dialect's."""
        options = dict(options)
        dialect = take(Dialect, options)
        return cls(**{"dialect": dialect, **options})

    def __post_init__(self) -> None:
        for name in _LISTS:
            object.__setattr__(self, name, _names(getattr(self, name), name))
        pairs: Any = self.contrasts or ()
        if pairs and isinstance(pairs[0], str):
            pairs = [pairs]
        contrasts = dict.fromkeys(_names(pair, "contrast") for pair in pairs)
        object.__setattr__(self, "contrasts", tuple(contrasts))

        sized = [("contrast", pair, 2) for pair in self.contrasts]
        sized += [("interaction", self.interaction, 4), ("delta", self.delta, 2)]
        for flag, names, size in sized:
            if names and len(names) != size:
                raise PairscoreError(f"--{flag} takes {size} names, not {','.join(names)!r}")
        if len(self.conditions) == 1:
            raise PairscoreError("--conditions takes at least two names, the expected one first")
        for flag, values, choices in (
            ("stat", self.stats, STATS),
            ("measure", [self.measure or "sum"], MEASURES),
            ("interval", [self.interval], ("wilson", "bootstrap")),
        ):
            if wrong := [value for value in values if value not in choices]:
                raise PairscoreError(f"--{flag} is one of {', '.join(choices)}, not {wrong[0]!r}")
        if self.human is not None and not (self.ratings or self.gold or self.labels):
            raise PairscoreError("with --human, name its column with --ratings, --gold or --labels")
        self._check_critical_word()
        _ = self.bootstrap

    def _check_critical_word(self) -> None:
        if self.at_base not in (0, 1):
            raise PairscoreError(f"--at-base is 0 or 1, not {self.at_base!r}")
        if not isinstance(self.spill, Integral) or not 0 <= self.spill < 10**6:
            raise PairscoreError(f"--spill is a number of words, not {self.spill!r}")
        if self.at is None and (self.spill or self.at_base != 1):
            raise PairscoreError("--spill and --at-base need --at, the column of the word's place")
        if self.at and self.region and self.region != (self.critical_region,):
            raise PairscoreError("--at and --region each choose a part of the sentence; give one")

    @property
    def tested(self) -> list[str]:
        """The conditions that the contrasts and the interaction name."""
        return list(dict.fromkeys(chain(*self.contrasts, self.interaction)))

    @property
    def compared(self) -> list[str]:
        """Every condition that some table is about."""
        return list(dict.fromkeys([*self.conditions, *self.tested]))

    @property
    def critical_region(self) -> str:
        """The name of the region that the words of `at` and `spill` make up."""
        return f"word at {self.at}" + (f" + {self.spill} more" if self.spill else "")

    @property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.resamples, self.confidence, self.seed)


def _names(given: Any, flag: str) -> tuple[str, ...]:
    listed = str(given).split(",") if isinstance(given, str | int) else given
    names = tuple(str(name).strip() for name in (() if listed is None else listed))
    if len(set(names)) < len(names):
        raise PairscoreError(f"--{flag} has a name twice: {','.join(names)}")
    return names
