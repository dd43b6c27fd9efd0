"""Gather what the topicalization tables are computed from."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from pairscore.experiments.tables import Gap
from pairscore.experiments.topic import ntc, votes

NEEDS_NTC = Gap(
    "needs NTC_DIR",
    "The votes were released without their text, which is licensed. Set NTC_DIR (or --ntc-dir) to "
    "a copy of the NAIST Text Corpus 1.5.",
)
NEEDS_VOTES = Gap(
    "needs votes",
    "The authors released votes only on NTC, and only in C+S+A and S+A. For the setting A or other "
    "text, collect votes with “pairscore reproduce export” and “import”, and pass the result as "
    "--judgments.",
)


@dataclass(frozen=True)
class Dataset:
    """Instances with their text, people's votes on them, or both; a `Gap` for what is lacking."""

    key: str  # in file names
    title: str
    instances: pl.DataFrame | Gap
    votes: pl.DataFrame | Gap
    note: str = ""
    mentioned: pl.DataFrame | None = None  # item and a flag, for votes without instances

    def votes_in(self, *settings: str) -> pl.DataFrame | Gap:
        """Give the votes in these settings, if there are some in each."""
        if isinstance(self.votes, Gap):
            return self.votes
        chosen = self.votes.filter(pl.col("setting").is_in(settings))
        return chosen if chosen["setting"].n_unique() == len(settings) else NEEDS_VOTES

    def challenging_set(self) -> pl.DataFrame | Gap:
        both = self.votes_in("C+S+A", "S+A")
        if isinstance(both, Gap):
            return both
        return votes.challenging_set(
            both, None if isinstance(self.instances, Gap) else self.instances
        )


def authors_dataset(release: Path | Gap, ntc_dir: Path | None) -> Dataset:
    """Read the authors' votes, joined to NTC's text where the user has it."""
    title = "NTC with the authors' votes"
    if isinstance(release, Gap):
        return Dataset("ntc", title, release if ntc_dir else NEEDS_NTC, release)
    places, counts = votes.read_released(release)
    note = (
        f"The release has {places.height:,} instances and predates the filter that left the "
        "paper's 1,355, so its figures can come close to the paper's but not equal them."
    )
    if ntc_dir is None:
        return Dataset("ntc", title, NEEDS_NTC, counts, note, places.select("item", "mentioned"))
    joined = ntc.join_votes(ntc_dir, places)
    note += (
        f" Of these, {joined.instances.height:,} were found in NTC_DIR and are used; "
        f"{joined.no_file:,} have no file there, and {joined.no_particle:,} have no は or が at "
        f"the recorded place. Our reading of the paper's criteria selects "
        f"{joined.meet_criteria:,} of those found."
    )
    found = counts.join(joined.instances, on="item", how="semi", maintain_order="left")
    return Dataset("ntc", title, joined.instances, found, note)
