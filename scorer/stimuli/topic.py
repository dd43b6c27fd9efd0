"""Gives each sentence with its context (C+S+A), without it (S+A), and its argument alone (A)."""

import polars as pl

from pairscore.stimuli.texts import as_one_region, undivided

_PARTICLES = {"TOP": "は", "NOM": "が"}


def in_settings(
    sentences: pl.DataFrame, settings: tuple[str, ...], arguments: pl.Series, by_region: bool
) -> pl.DataFrame:
    """Copy the sentences once for each `setting`. `arguments` has one for each sentence.

    Each setting is an item of its own to the engine, which compares the rows of an item.
    """
    null = pl.lit(None, pl.String)
    no_context = sentences.with_columns(_context=null, _messages=null, context_status=null)
    copies = {"C+S+A": sentences, "S+A": no_context}
    if "A" in settings:
        copies["A"] = _arguments_alone(no_context, arguments, by_region)
    stacked = pl.concat(
        copies[setting].with_columns(setting=pl.lit(setting), _item=setting + " " + pl.col("_item"))
        for setting in settings
    )
    return stacked.sort("origin", maintain_order=True)


def _arguments_alone(
    sentences: pl.DataFrame, arguments: pl.Series, by_region: bool
) -> pl.DataFrame:
    """Take each argument with the particle that follows it in its sentence."""
    argument = pl.col("argument")

    def as_written(particle: str) -> pl.Expr:
        """Find the phrase in the sentence. Text that is divided into words has a space."""
        phrases = (argument + particle, argument + " " + particle)
        found = (pl.col("_text").str.contains(phrase, literal=True) for phrase in phrases)
        return pl.coalesce(
            pl.when(there).then(phrase) for there, phrase in zip(found, phrases, strict=True)
        )

    top, nom = pl.col("TOP"), pl.col("NOM")
    both = top.is_not_null() & nom.is_not_null()  # the noun is in the sentence twice
    phrase = (
        pl.when(pl.col("condition") == "TOP")
        .then(top)
        .when(pl.col("condition") == "NOM")
        .then(nom)
        .when(~both)
        .then(pl.coalesce(top, nom))
    )
    why_none = (
        pl.when(argument.is_null())
        .then(pl.lit("missing argument"))
        .when(both)
        .then(pl.lit("both は and が follow its argument: name the conditions TOP and NOM"))
        .otherwise(pl.lit("its sentence lacks its argument followed by its は or が"))
    )
    found = (
        sentences.with_columns(argument=arguments)
        .with_columns(**{name: as_written(particle) for name, particle in _PARTICLES.items()})
        .select(phrase=phrase, status=pl.when(phrase.is_null()).then(why_none))
    )
    texts = undivided(found["phrase"]).with_columns(_status=found["status"])
    if by_region:
        texts = as_one_region(texts, "argument")
    return sentences.with_columns(*texts, _words=pl.lit(None, sentences.schema["_words"]))
