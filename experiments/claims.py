"""Weigh our evidence on a paper's claim, and give the verdict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from pairscore.experiments.resampling import over_seeds
from pairscore.experiments.tables import Gap, Table, table
from pairscore.stats import Estimate

HOLDS, FAILS, UNTESTED = "holds", "fails", "can't be tested here"

Evidence = Mapping[str, Sequence[Estimate]]  # for each model or group of people, one for each seed


@dataclass(frozen=True)
class Rule:
    """What an interval must show. One that neither supports nor contradicts it is too wide."""

    wording: str
    supports: Callable[[float, float], bool]
    contradicts: Callable[[float, float], bool]

    def judge(self, estimate: Estimate) -> str:
        if estimate.low is None or estimate.high is None:
            return UNTESTED
        if self.supports(estimate.low, estimate.high):
            return HOLDS
        return FAILS if self.contradicts(estimate.low, estimate.high) else UNTESTED


def above(limit: float) -> Rule:
    return Rule(f"is above {limit:g}", lambda low, _: low > limit, lambda _, high: high < limit)


def below(limit: float) -> Rule:
    return Rule(f"is below {limit:g}", lambda _, high: high < limit, lambda low, _: low > limit)


def includes(value: float) -> Rule:
    return Rule(
        f"has {value:g} in its interval",
        lambda low, high: low <= value <= high,
        lambda low, high: not low <= value <= high,
    )


def not_above(limit: float) -> Rule:
    """Judge a claim that an effect is absent, which a paper draws from not finding it."""
    return Rule(
        f"is not shown to exceed {limit:g}", lambda low, _: low <= limit, lambda low, _: low > limit
    )


@dataclass(frozen=True)
class Claim:
    statement: str
    measure: str
    rule: Rule
    published: str  # the paper's figure for the measure
    evidence: Evidence | Gap
    data: str = ""  # what ours was computed from
    digits: int = 2


def verdict(rule: Rule, evidence: Evidence | Gap) -> str:
    """A claim holds if it does for every seed of every model, and fails if it does for one model
    with every seed."""
    if isinstance(evidence, Gap):
        return f"{UNTESTED}: {evidence.cell}"
    judged = {name: {rule.judge(seed) for seed in seeds} for name, seeds in evidence.items()}
    holding = [name for name, verdicts in judged.items() if verdicts == {HOLDS}]
    failing = [name for name, verdicts in judged.items() if verdicts == {FAILS}]
    if len(holding) == len(judged):
        return HOLDS
    if len(failing) == len(judged):
        return FAILS
    but = f"; {HOLDS} for {', '.join(holding)}" if holding else ""
    if failing:
        return f"{FAILS} for {', '.join(failing)}{but}"
    if any({HOLDS, FAILS} <= verdicts for verdicts in judged.values()):
        return f"{UNTESTED}: the seeds disagree{but}"
    if any(len(verdicts) > 1 for verdicts in judged.values()):
        return f"{UNTESTED}: only some seeds decide it{but}"
    return f"{UNTESTED}: the data do not decide{but}"


def claims_table(claims: Sequence[Claim]) -> Table:
    rows = [
        {
            "claim": claim.statement,
            "holds if": f"{claim.measure} {claim.rule.wording}",
            "paper": claim.published,
            "ours": _ours(claim),
            "data and models": _basis(claim),
            "verdict": verdict(claim.rule, claim.evidence),
        }
        for claim in claims
    ]
    return table(
        "claims",
        "The papers' claims, and what this run finds",
        rows,
        "Brackets hold 95% bootstrap intervals over items. A model with several seeds has their "
        "mean, and an interval that spans each seed's. Verdicts are drawn from each seed's own "
        "interval: a claim holds if it does for every seed of every model, and fails if every seed "
        "of some model contradicts it. Where a paper gives no threshold, the one under “holds if” "
        "is our reading. A claim that an effect is absent holds where none is found, which is "
        "easier with a wide interval or a weak model. These intervals are not corrected for "
        "multiple tests, so they may differ from a table's corrected p. Masked models are in the "
        "tables below, but in no verdict. A verdict on other models or text than the paper's says "
        "whether its finding carries over to them.",
    )


def _ours(claim: Claim) -> str:
    if isinstance(claim.evidence, Gap):
        return ""
    parts = []
    for name, seeds in claim.evidence.items():
        figure = _with_interval(over_seeds(seeds), claim.digits)
        parts.append(f"{name}: {figure}" if len(claim.evidence) > 1 else figure)
    return "; ".join(parts)


def _with_interval(estimate: Estimate, digits: int) -> str:
    def number(value: float) -> str:
        return f"{value:z.{digits}f}".replace("-", "−")

    if estimate.value is None:
        return f"undefined ({estimate.note})"
    if estimate.low is None or estimate.high is None:
        return number(estimate.value)
    return f"{number(estimate.value)} [{number(estimate.low)}, {number(estimate.high)}]"


def _basis(claim: Claim) -> str:
    if isinstance(claim.evidence, Gap):
        return ""
    names_by_seeds: dict[int, list[str]] = {}
    for name, seeds in claim.evidence.items():
        names_by_seeds.setdefault(len(seeds), []).append(name)
    groups = [
        ", ".join(names) + (f", with {count} seeds" if count > 1 else "")
        for count, names in names_by_seeds.items()
    ]
    return "; ".join([claim.data, *groups])
