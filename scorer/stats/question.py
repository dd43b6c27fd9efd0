"""Everything a user can ask of stored scores."""

from dataclasses import dataclass
from typing import Any

from pairscore.errors import PairscoreError
from pairscore.stats.bootstrap import Bootstrap

STATS = ("accuracy", "preference", "contrasts")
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
            ("measure", [self.measure or "sum"], ("sum", "mean")),
            ("interval", [self.interval], ("wilson", "bootstrap")),
        ):
            for value in set(values) - set(choices):
                raise PairscoreError(f"--{flag} is one of {', '.join(choices)}, not {value!r}")
        if self.human is not None and not (self.ratings or self.gold):
            raise PairscoreError("with --human, name its column with --ratings or --gold")
        _ = self.bootstrap

    @property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.resamples, self.confidence, self.seed)


def _names(given: Any, flag: str) -> tuple[str, ...]:
    listed = str(given).split(",") if isinstance(given, str | int) else given
    names = tuple(str(name).strip() for name in (() if listed is None else listed))
    if len(set(names)) < len(names):
        raise PairscoreError(f"--{flag} has a name twice: {','.join(names)}")
    return names
