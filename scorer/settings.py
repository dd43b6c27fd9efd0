"""Everything a user can choose about scoring. Light enough for `--help` to import."""

from collections.abc import Sequence
from dataclasses import dataclass

from pairscore.errors import PairscoreError

LEVELS = ("sentence", "word", "region", "token")
DTYPES = ("float32", "bfloat16", "float16")
METHODS = ("auto", "causal", "pll", "pll-word", "cloze")
SEGMENTERS = ("juman", "unidic", "unidic-lite", "none")
WORD_RULES = ("auto", "whitespace", "juman", "unidic", "unidic-lite")
INPUT_FORMATS = ("csv", "tsv", "jsonl", "txt", "xlsx", "parquet", "arrow")
QUOTES = ("csv", "literal")
# Every column that scoring may add, besides `item`, `condition` and `text`.
RESULT_COLUMNS = (
    *("index", "start", "end", "token", "word", "region", "region_name", "token_id", "piece"),
    *("surprisal", "mean_surprisal", "logprob", "n_tokens", "mean_logprob", "n_unknown"),
    *("crosses_boundary", "same_tokens", "n_truncated", "status", "model"),
)


def _require(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise PairscoreError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def column_names(columns: str | Sequence[str] | None) -> tuple[str, ...]:
    return tuple(columns.split(",") if isinstance(columns, str) else columns or ())


@dataclass(frozen=True)
class ModelSettings:
    """Which model to load, and how to run it. The fields are `Scorer`'s arguments."""

    model: str
    revision: str | None = None
    device: str = "auto"
    dtype: str = "float32"
    bos: str = "auto"
    separator: str | None = None
    method: str = "auto"
    segmenter: str | None = None
    batch_tokens: int | None = None
    trust_remote_code: bool = False
    allow_pickle: bool = False

    def __post_init__(self) -> None:
        # Python callers pass torch's own objects, and "None" is a token of most vocabularies.
        object.__setattr__(self, "device", str(self.device))
        object.__setattr__(self, "dtype", str(self.dtype).removeprefix("torch."))
        if (bos := str(self.bos).lower()) in ("auto", "none"):
            object.__setattr__(self, "bos", bos)
        _require("dtype", self.dtype, DTYPES)
        _require("method", self.method, METHODS)
        if self.segmenter is not None:
            _require("segmenter", self.segmenter, SEGMENTERS)
        if self.batch_tokens is not None and self.batch_tokens < 1:
            raise PairscoreError(f"batch_tokens must be at least 1, not {self.batch_tokens}")


@dataclass(frozen=True)
class Dialect:
    """How a file is written. What is left at None is worked out from the file."""

    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    quotes: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.format is not None:
            _require("format", self.format, INPUT_FORMATS)
        if self.quotes is not None:
            _require("quotes", self.quotes, QUOTES)
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise PairscoreError(f"the delimiter must be one character, not {self.delimiter!r}")


@dataclass(frozen=True)
class Layout:
    """Where a table keeps its sentences, when the column names do not say."""

    variants: tuple[str, ...] = ()
    regions: tuple[str, ...] = ()
    region_marker: str | None = None


@dataclass(frozen=True)
class Request:
    """What to compute for each sentence."""

    level: str = "sentence"
    words: str = "auto"
    word_correction: bool = False
    truncate: bool = False

    def __post_init__(self) -> None:
        _require("level", self.level, LEVELS)
        _require("words", self.words, WORD_RULES)
        if self.word_correction and self.level == "token":
            raise PairscoreError("the word-boundary correction applies to words, not to tokens")
