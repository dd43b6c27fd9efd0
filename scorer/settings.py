"""Everything a user can choose about scoring. Light enough for `--help` to import."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from numbers import Integral
from typing import Any, Final, Literal, TypeVar

from pairscore.errors import PairscoreError

LEVELS = ("sentence", "word", "region", "token")
DTYPES = ("float32", "bfloat16", "float16")
METHODS = ("auto", "causal", "pll", "pll-word", "cloze")
SEGMENTERS = ("juman", "unidic", "unidic-lite", "none")
WORD_RULES = ("auto", "whitespace", "juman", "unidic", "unidic-lite")
INPUT_FORMATS = ("csv", "tsv", "jsonl", "txt", "xlsx", "parquet", "arrow")
QUOTES = ("csv", "literal")
PREDICTORS = ("entropy", "rank")
SETTINGS = ("C+S+A", "S+A", "A")  # with the context, the sentence alone, the argument alone
HALF_LIMIT: Final = "half"  # as a stride: half as many tokens as the model takes
# The columns that any scoring may add, besides `item`, `condition` and `text`.
RESULT_COLUMNS = (
    *("index", "start", "end", "token", "word", "region", "region_name", "token_id", "piece"),
    *("surprisal", "mean_surprisal", "logprob", "n_tokens", "mean_logprob", "n_unknown"),
    *("crosses_boundary", "same_tokens", "n_truncated", "status", "model"),
)

Names = str | Sequence[str] | None  # several names, as a list or with commas between them
Group = TypeVar("Group", "ModelSettings", "Dialect", "Layout", "Request")


def _require(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise PairscoreError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def _require_count(name: str, value: object) -> None:
    if value is not None and (not isinstance(value, Integral) or int(value) < 1):
        raise PairscoreError(f"{name} must be at least 1, not {value!r}")


def _name_or_path(option: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise PairscoreError(f"{option} must be a name or a path here, not {type(value).__name__}")
    return str(os.fspath(value))


def column_names(columns: Names) -> tuple[str, ...]:
    return tuple(columns.split(",") if isinstance(columns, str) else columns or ())


def take(group: type[Group], options: dict[str, Any]) -> Group:
    """Remove a group's fields from flat options, and make the group of them."""
    names = [field.name for field in dataclasses.fields(group) if field.name in options]
    return group(**{name: options.pop(name) for name in names})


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
    tokenizer: str | None = None  # another hub name or folder
    name: str | None = None  # for the column `model`

    def __post_init__(self) -> None:
        # Python callers pass torch's own objects, and "None" is a token of most vocabularies.
        if self.tokenizer is not None:
            object.__setattr__(self, "tokenizer", _name_or_path("tokenizer", self.tokenizer))
        object.__setattr__(self, "device", str(self.device))
        object.__setattr__(self, "dtype", str(self.dtype).removeprefix("torch."))
        if (bos := str(self.bos).lower()) in ("auto", "none"):
            object.__setattr__(self, "bos", bos)
        _require("dtype", self.dtype, DTYPES)
        _require("method", self.method, METHODS)
        if self.segmenter is not None:
            _require("segmenter", self.segmenter, SEGMENTERS)
        _require_count("batch_tokens", self.batch_tokens)


def take_models(options: dict[str, Any]) -> tuple[ModelSettings, ...]:
    """As `take`, where `model`, `revision` and `name` may be lists: each model at each revision."""

    def listed(option: str) -> list[str]:
        given = options.pop(option, None)
        values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        return [_name_or_path(option, value) for value in values if value is not None]

    models, revisions, names = listed("model"), listed("revision"), listed("name")
    if not models:
        raise PairscoreError("no model was given")
    if names and len(names) != len(models):
        raise PairscoreError(f"there are {len(models)} models and {len(names)} of --name")
    for what, values in (("model", names or models), ("revision", revisions)):
        if repeated := [value for value in values if values.count(value) > 1]:
            raise PairscoreError(f"the {what} {repeated[0]!r} is given twice")
    options["model"] = models[0]
    shared = take(ModelSettings, options)
    every_revision: Sequence[str | None] = revisions or (None,)
    return tuple(
        dataclasses.replace(shared, model=model, name=name, revision=revision)
        for model, name in zip_longest(models, names)
        for revision in every_revision
    )


def check_fast(settings: ModelSettings, fast: bool) -> None:
    if fast and settings.dtype != "float32":
        raise PairscoreError(
            f"--fast checks its scores against float32, so leave out --dtype {settings.dtype}"
        )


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
    context: tuple[str, ...] = ()
    no_context: bool = False
    item: tuple[str, ...] = ()
    condition: tuple[str, ...] = ()  # each NAME=[COL,...|]COL,...
    alternate: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    choices: str | None = None
    word_rows: str | None = None
    settings: tuple[str, ...] = ()
    limit: int | None = None

    def __post_init__(self) -> None:
        for name in ("variants", "regions", "context", "item", "alternate", "columns", "settings"):
            object.__setattr__(self, name, column_names(vars(self)[name]))
        object.__setattr__(self, "condition", _conditions(self.condition))
        for setting in self.settings:
            _require("a setting", setting, SETTINGS)
        _require_count("limit", self.limit)


def _conditions(given: Names | Mapping[str, str]) -> tuple[str, ...]:
    """Python callers may also give one condition, or a dict of names and their columns."""
    if isinstance(given, Mapping):
        return tuple(f"{name}={columns}" for name, columns in given.items())
    return (given,) if isinstance(given, str) else tuple(given or ())


@dataclass(frozen=True)
class Request:
    """What to compute for each sentence."""

    level: str = "sentence"
    words: str = "auto"
    word_correction: bool = False
    truncate: bool = False
    stride: int | Literal["half"] | None = None
    leading_space: bool = False
    eos: bool = False
    predictors: tuple[str, ...] = ()
    top_k: int | None = None
    frequencies: str | None = None  # a file of word counts, or a language of wordfreq
    frequencies_dialect: Dialect | None = None  # a job's own, for that file
    chat: bool = False
    fast: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "predictors", column_names(self.predictors))
        if self.frequencies is not None:
            object.__setattr__(self, "frequencies", os.fspath(self.frequencies))
        _require("level", self.level, LEVELS)
        _require("words", self.words, WORD_RULES)
        for predictor in self.predictors:
            _require("a predictor", predictor, PREDICTORS)
        _require_count("top_k", self.top_k)
        if self.stride != HALF_LIMIT:
            _require_count("stride", self.stride)
        if self.word_correction and self.level == "token":
            raise PairscoreError("the word-boundary correction applies to words, not to tokens")

    def for_layout(self, layout: Layout) -> "Request":
        """The request that a layout implies: rows of words are scored as words, at any length."""
        if layout.word_rows is None:
            return self
        if self.level not in ("sentence", "word"):
            raise PairscoreError(f"--word-rows gives word scores, so not --level {self.level}")
        stride = HALF_LIMIT if self.stride is None else self.stride
        return dataclasses.replace(self, level="word", stride=stride)

    @property
    def added_columns(self) -> tuple[str, ...]:
        """The columns that these options add, beyond `RESULT_COLUMNS`."""
        return (
            *self.predictors,
            *(("top_pieces", "top_logprobs") if self.top_k else ()),
            *(("unigram_logprob", "slor") if self.frequencies else ()),
            *(("arithmetic",) if self.fast else ()),
        )
