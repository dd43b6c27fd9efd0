"""Pin the public data sets that the reproductions, the timings and the tests read."""

import logging
from pathlib import Path

from pairscore.benchmarks import sources
from pairscore.benchmarks.definition import find_benchmark
from pairscore.benchmarks.sources import Copy, Repository
from pairscore.errors import PairscoreError

log = logging.getLogger("pairscore")

REPOSITORIES = {
    repository.name: repository
    for repository in (
        *(find_benchmark(name).source for name in ("blimp", "syntaxgym")),
        Repository(
            "rk-fujifuji",
            "ntc_topicalization",
            "a602621e6b6cd718ccce1c564fd6fbd79459fcea",
            ("metadata.jsonl",),
            "bfce7f4f21e9f6ec767946ad8ae991559a585d85854ce73e89a446913b8a3850",
            "Fujihara et al., no licence stated",
        ),
        Repository(
            "ku-nlp",
            "WikipediaAnnotatedCorpus",
            "7d87af5ebb4ddb5aca5b6b99f00d66cfa239c570",
            ("knp/*/*.knp", "id/train.id", "id/dev.id", "id/test.id"),
            "906d71665c1b31ee4ebf4df6b72c78ce68f5e49cd907ba1960c8160fd54af594",
            "Kyoto University, CC BY-SA 4.0",
        ),
        Repository(
            "ku-nlp",
            "KWDLC",
            "c6ae49d29eca4e1134c6676d682adf5ed6a25f5a",
            ("knp/*/*.knp", "id/train.id", "id/test.id"),
            "8084f3a2d41b3b91be44259ad030a45d86a16a70e5abe1d56a86d633fcd094a9",
            "Kyoto University, no licence stated",
        ),
        Repository(
            "matakahas",
            "lign167_project",
            "a875481129797beac1e64fbcbbe756b541df1452",
            (
                "data/test_prompt/test_stimuli_new.csv",
                "data/result/result_GPT2_pretrained.csv",
                "data/result/result_LSTM_pretrained.csv",
            ),
            "1009d0b95449972e675b7173ef585f3eb61d1964295a8780584f4af384858c58",
            "Maho Takahashi, no licence stated",
        ),
        Repository(
            "kuribayashi4",
            "surprisal_reading_time_en_ja",
            "dddaedd0bb6b5df91721649321a3c8bdf057ab13",
            ("japanese-dict/dict.txt", "japanese-dict/spm/japanese_gpt2_unidic.model"),
            "fabc6fd0f3d5b91204f81bb49e22c1e503afab70885cd64df5d0631d14ef9557",
            "Kuribayashi et al. 2021, no licence stated",
        ),
    )
    if isinstance(repository, Repository)
}


def fetch(name: str, *, offline: bool = False) -> Path:
    """Find the folder of the repository `name`, with upstream's paths below it."""
    return locate(name, offline=offline).path


def locate(name: str, *, offline: bool = False) -> Copy:
    """Find or download a repository. The report marks a copy that is of another commit."""
    if name not in REPOSITORIES:
        raise PairscoreError(f"no data set {name!r}; there are {', '.join(REPOSITORIES)}")
    copy = sources.locate(REPOSITORIES[name], offline=offline)
    if not copy.pinned:
        log.warning(
            f"the copy of {name} in PAIRSCORE_DATA differs from {REPOSITORIES[name].origin}"
        )
    return copy
