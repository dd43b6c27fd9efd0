"""Notices on what was left out, each with the flag that would bring it in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from pairscore.settings import RESULT_COLUMNS
from pairscore.stats import cells
from pairscore.stats.contrasts import MAX_CONDITIONS
from pairscore.stats.findings import Findings
from pairscore.stats.items import DUPLICATED, in_region
from pairscore.stats.stored import SCORER_GROUPS, StoredScores

_NO_ITEMS = "no usable items|needs"  # in a note; a class of F1 may lack items for other reasons
_OPTIONAL_RESULTS = ("entropy", "rank", "unigram_logprob", "slor", "arithmetic")
_NEVER_A_KEY = frozenset((*RESULT_COLUMNS, *_OPTIONAL_RESULTS, "text", "context", "run"))


@dataclass(frozen=True)
class Remedy:
    """Flags to try, for a table's `note`, and the sentence that says when, for a notice."""

    flags: str
    sentence: str


def advise(findings: Findings) -> None:
    """Add the notices, and name a flag in the note of each row that has no item to go on."""
    _explain_strays(findings)
    _explain_duplicates(findings)
    if findings.question.at:
        _explain_critical_words(findings)
    for reason, remedies_of in (("unpaired", _for_unpaired), ("unscored", _for_unscored)):
        tables = (table for table in findings.tables.values() if reason in table.columns)
        if any(table.filter(_undefined_for(reason)).height for table in tables):
            remedies = list(remedies_of(findings))
            findings.notices.append(" ".join(remedy.sentence for remedy in remedies))
            _name_flags(findings, reason, " or ".join(remedy.flags for remedy in remedies))
    _explain_small_groups(findings)


def _undefined_for(reason: str) -> pl.Expr:
    """Whether a table's row has no item to go on, and left some out for this reason."""
    return (pl.col("n") == 0) & (pl.col(reason) > 0) & pl.col("note").str.contains(_NO_ITEMS)


def _name_flags(findings: Findings, reason: str, flags: str) -> None:
    hint = pl.format("{}; try {}", "note", pl.lit(flags))
    note = pl.when(_undefined_for(reason)).then(hint).otherwise("note")
    for name, table in findings.tables.items():
        if reason in table.columns:
            findings.tables[name] = table.with_columns(note=note)


def _flag_value(columns: Sequence[str]) -> str:
    names = ",".join(map(cells.unshielded, columns))
    return f"'{names}'" if set(names) & set(" *^$()") else names


def _stimulus_columns(scores: StoredScores) -> list[str]:
    """The user's columns that could name an item, a group or a condition."""
    return [
        name
        for name in cells.users(scores.frame.columns)
        if name not in _NEVER_A_KEY and not scores.frame.schema[name].is_nested()
    ]


def _one_row_a_sentence(scores: StoredScores) -> pl.DataFrame:
    rows = scores.rows_for(())
    return rows.filter(pl.col("_index").fill_null(0) == pl.col("_index").min().fill_null(0))


def _pairs_up(sentences: pl.DataFrame, keys: Sequence[str], condition: str) -> bool:
    """Whether these keys make items that have no condition twice, and mostly have several."""
    if condition in keys:
        return False
    keys = list(dict.fromkeys(keys))
    distinct = sentences.n_unique([*keys, condition]) == len(sentences)
    return distinct and 2 * sentences.select(keys).is_duplicated().sum() > len(sentences)


def _looks_like_labels(column: pl.Series) -> bool:
    values = column.cast(pl.String).str.to_lowercase().drop_nulls().unique()
    return {cells.ACCEPTABILITY.get(value) for value in values} == {True, False}


def _labels_remedy(column: str) -> Remedy:
    flags = f"--labels {_flag_value([column])}"
    return Remedy(flags, f"For sentences that are labelled but not paired, use {flags}.")


def suggest_design(scores: StoredScores) -> str:
    """For scores without conditions: the flags that would give them some."""
    sentences, columns = _one_row_a_sentence(scores), _stimulus_columns(scores)
    advice = ["Give the stimuli a column `condition`, or name those that hold it with --factors."]
    sizes = {name: sentences[name].n_unique() for name in columns if name != "item"}
    factors = [name for name, size in sizes.items() if 2 <= size <= MAX_CONDITIONS]
    # Of two columns that cross, the one with fewer values, and then the one with words.
    factors.sort(key=lambda name: (sizes[name], _is_numeric(sentences[name])))
    designs = (
        f"--factors {_flag_value([factor])}"
        + ("" if item == "item" else f" --item {_flag_value([item])}")
        for factor in factors
        for item in sorted(columns, key=lambda name: name != "item")
        if _pairs_up(sentences, [*scores.groups, item], factor)
    )
    if design := next(designs, None):
        advice.append(f"These would pair the sentences: {design}.")
    advice += [_labels_remedy(n).sentence for n in factors if _looks_like_labels(sentences[n])][:1]
    return " ".join(advice)


def _is_numeric(column: pl.Series) -> bool:
    return not column.cast(pl.String).cast(pl.Float64, strict=False).has_nulls()


def _for_unpaired(findings: Findings) -> Iterator[Remedy]:
    scores, question = findings.scores, findings.question
    sentences = _one_row_a_sentence(scores).drop_nulls("_condition")
    if sentences["_id"].n_unique() == sentences.n_unique(["_id", "_condition"]):
        remedies = list(_for_lone_sentences(findings, sentences))
        general = "Name the columns that its sentences share with --item COL."
        first, *rest = remedies or [Remedy("--item COL", general)]
        yield Remedy(first.flags, f"No item has two conditions. {first.sentence}")
        yield from rest
        return
    region = scores.frame.filter(pl.col("_label").is_in(list(question.region)))
    if question.region and region.n_unique(["_id", "_condition"]) < len(sentences):
        flags = "--at-base or a smaller --spill" if question.at else "another --region"
        yield Remedy(flags, f"Some sentences lack {' + '.join(question.region)}: try {flags}.")
    elif "delta" in findings.tables and 0 in findings.tables["delta"]["n"]:
        sentence = "If the settings' items have other names, give their shared column to --item."
        yield Remedy("--item COL", sentence)
    elif pair := _commonest_pair(sentences, question.conditions):
        flags = f"--conditions {pair}"
        sentence = f"No item has all the conditions of some rows. Choose among them, as in {flags}."
        yield Remedy(flags, sentence)
    else:
        flags = "without --by" if question.by else "--item COL"
        yield Remedy(flags, f"In some groups, no item has both conditions: try {flags}.")


def _commonest_pair(sentences: pl.DataFrame, conditions: Sequence[str]) -> str | None:
    """Of more than two conditions, two that many items have."""
    known = sentences.filter(pl.col("_condition").is_in(list(conditions)))
    place = pl.col("_condition").cast(pl.Enum(conditions))
    firsts = known.group_by("_id").agg(place.unique().sort().head(2).cast(pl.String))["_condition"]
    pairs = firsts.filter(firsts.list.len() == 2).list.join(",")
    return pairs.mode().sort()[0] if len(conditions) > 2 and len(pairs) else None


def _for_lone_sentences(findings: Findings, sentences: pl.DataFrame) -> Iterator[Remedy]:
    scores, question = findings.scores, findings.question
    for group in scores.groups:
        others = [key for key in scores.keys if key != group]
        if not _pairs_up(sentences, others, "_condition"):
            continue
        if group == "run":
            yield Remedy("--item item", "If each row is one item in all files, add --item item.")
        else:
            flags = f"--factors {_flag_value([group])}"
            sentence = f"Each {cells.unshielded(group)} has one, so use {flags}, and not --by."
            yield Remedy(flags, sentence)
    for name in _stimulus_columns(scores):
        if name not in scores.keys and _pairs_up(sentences, [*scores.groups, name], "_condition"):
            flags = f"--item {_flag_value([name])}"
            yield Remedy(flags, f"If {cells.unshielded(name)} names the item, add {flags}.")
            break
    if len(question.factors) < 2 and _looks_like_labels(sentences["_condition"]):
        yield _labels_remedy(question.factors[0] if question.factors else "condition")


def _for_unscored(findings: Findings) -> Iterator[Remedy]:
    frame = findings.scores.frame
    if not frame["_failed"].any():
        if frame.filter(in_region(findings.question.region))["_logprob"].is_null().any():
            sentence = "A first token has no score unless a start token precedes it: see --bos."
            yield Remedy("`score --bos`", sentence)
        else:
            sentence = "A region without tokens or words has a sum but no mean: try --measure sum."
            yield Remedy("--measure sum", sentence)
        return
    failed = frame.filter("_failed")
    causes = failed.get_column("status", default=pl.Series(["none"])).drop_nulls().unique().sort()
    flags = "`score --truncate` or `--stride`"
    yield Remedy(
        f"{flags}, if the texts were too long",
        f"Some rows rest on sentences without a score (status: {cells.listing(causes)}). Those "
        f"past the model's limit can be scored with {flags}.",
    )


def _explain_strays(findings: Findings) -> None:
    strays = findings.stray_rows()["_condition"]
    if unnamed := strays.null_count():
        findings.notices.append(f"{unnamed:,} rows have no condition, and are left out.")
    if named := strays.count():
        conditions = cells.listing(strays.drop_nulls().unique(maintain_order=True))
        findings.notices.append(f"{named:,} rows of other conditions are left out: {conditions}.")


def _explain_critical_words(findings: Findings) -> None:
    """Show the chosen words, as places that count from the wrong base choose their neighbours."""
    question, rows = findings.question, findings.scores.pick(["word"]).drop_nulls("_index")
    chosen = rows.filter(_label=question.critical_region).sort("_id", "_index")
    words = chosen.group_by("_id", "_condition", maintain_order=True).agg(
        pl.col("_unit").str.join(" ")
    )
    notice = f"With places from {question.at_base}, --at {question.at} chose: "
    notice += cells.listing(words["_unit"].unique(maintain_order=True).head(5)) + "."
    if lacking := rows.n_unique(["_id", "_condition"]) - len(words):
        notice += f" {lacking:,} sentences have no place or too few words, and are left out."
    findings.notices.append(notice)


def _explain_duplicates(findings: Findings) -> None:
    """Name the columns that would tell duplicated items apart."""
    scores = findings.scores
    if "delta" in findings.items and DUPLICATED in findings.items["delta"]["_state"]:
        findings.notices.append(
            "Items that occur twice in a setting cannot be matched. Name them with --item COL."
        )
    unit = ["_id", "_level", "_condition", "_index"]
    if not any(
        DUPLICATED in table["_state"] for name, table in findings.items.items() if name != "delta"
    ):
        return
    rows = scores.frame.filter(scores.frame.select(unit).is_duplicated()).sort(unit).head(20_000)
    apart = [
        name
        for name in _stimulus_columns(scores)
        if name not in scores.keys and rows.height and rows.n_unique([*unit, name]) == len(rows)
    ]
    flags = "--by COL or --item COL"
    advice = " Name the columns that tell them apart with --by or --item."
    if apart:
        best = min(apart, key=lambda name: rows[name].n_unique())
        flags, pooled = f"--by {_flag_value([best])}", _flag_value([best, *scores.identity])
        advice = (
            f" The column {cells.unshielded(best)!r} tells them apart: add {flags}, or pool them "
            f"with --item {pooled}"
        )
    _name_flags(findings, "duplicated", flags)
    findings.notices.append(f"Items that have a condition twice are left out.{advice}")
    if "model" in findings.question.factors:
        models = ",".join(findings.question.conditions[:2])
        findings.notices.append(
            "Without --factors, the table `versus` compares the models' accuracy, and "
            f"--setting model --delta {models} their preference."
        )


def _explain_small_groups(findings: Findings) -> None:
    by = [name for name in findings.question.by if name not in SCORER_GROUPS]
    too_few = pl.col("note").str.contains("needs (two|three) items|items of two labels")
    if by and any(table.filter(too_few).height for table in findings.tables.values()):
        findings.notices.append(
            f"Some groups are too small for a test. Without --by {','.join(by)} they are pooled."
        )
