"""Every option of scoring, each declared once. Light enough for `--help` to import."""

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, Final, Literal

from pairscore.columns import added_by
from pairscore.errors import PairscoreError
from pairscore.options import (
    Changes,
    Options,
    as_json,
    count,
    declared,
    defaults,
    name_or_path,
    names,
    option,
    positive,
    size,
    take,
)

LEVELS = ("sentence", "word", "region", "token")
DTYPES = ("float32", "bfloat16", "float16")
METHODS = ("auto", "causal", "pll", "pll-word", "cloze", "mntp", "seq2seq")
SEGMENTERS = ("juman", "unidic", "unidic-lite", "none")
WORD_RULES = ("auto", "whitespace", "juman", "unidic", "unidic-lite")
INPUT_FORMATS = ("csv", "tsv", "jsonl", "txt", "xlsx", "parquet", "arrow")
QUOTES = ("csv", "literal")
PREDICTORS = ("entropy", "rank")
SETTINGS = ("C+S+A", "S+A", "A")  # with the context, the sentence alone, the argument alone
HALF_LIMIT: Final = "half"  # as a stride: half as many tokens as the model takes

# The headings of `--help`, in its order.
WHERE = "Where the sentences are"
WHAT = "What to score"
MODEL = "The model"
FILES = "How the files are written"
LONG_RUNS = "Long runs"
HEADINGS = (WHERE, WHAT, MODEL, FILES, LONG_RUNS)

Names = str | Sequence[str] | None  # several names, as a list or with commas between them

_scoring = partial(option, changes=Changes.SCORES)
_free = partial(option, changes=Changes.NOTHING)
_columns = partial(option, (), heading=WHERE, metavar="COL,...", convert=names)
_column = partial(option, None, heading=WHERE, metavar="COL")


def _dtype(given: Any) -> str:
    return str(given).removeprefix("torch.")


def _start_token(given: Any) -> str:
    """Read `auto` and `none` in any case, since "None" is a token of most vocabularies."""
    return str(given).lower() if str(given).lower() in ("auto", "none") else given


def _delimiter(given: str) -> str:
    delimiter = {"tab": "\t", r"\t": "\t", "space": " "}.get(given, given)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError("must be one character")
    return delimiter


def _conditions(given: Names | Mapping[str, str]) -> tuple[str, ...]:
    """Take a list of conditions, one condition, or a dict of names and their columns."""
    if isinstance(given, Mapping):
        return tuple(f"{name}={columns}" for name, columns in given.items())
    return (given,) if isinstance(given, str) else tuple(given or ())


def _stride(given: Any) -> int | str:
    return HALF_LIMIT if given == HALF_LIMIT else count(given)


def _assignments(given: Names | Mapping[str, Any]) -> tuple[str, ...]:
    """Turn a dict, or texts of the form KEY=VALUE, into such texts with VALUE in JSON."""
    if not isinstance(given, Mapping):
        texts = (given,) if isinstance(given, str) else given or ()
        given = dict(map(_assignment, texts))
    return tuple(f"{key}={json.dumps(given[key], ensure_ascii=False)}" for key in sorted(given))


def _assignment(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not key.isidentifier():
        raise ValueError("must be of the form KEY=VALUE")
    # As text, Python's spelling of false would be true to a template.
    value = {"True": "true", "False": "false", "None": "null"}.get(value, value)
    try:
        return key, json.loads(value)
    except ValueError:
        return key, value


@dataclass(frozen=True)
class ModelSettings(Options):
    """Which model to load, and how to run it."""

    model: str = option(
        dataclasses.MISSING,
        "A hub name or a folder.",
        flags=("-m", "--model"),
        convert=name_or_path,
    )
    revision: str | None = _scoring(None, "A branch, tag or commit of a hub model.", MODEL)
    name: str | None = option(None, "What the column `model` says.", MODEL)
    tokenizer: str | None = _scoring(
        None, "Another hub name or folder's tokenizer.", MODEL, metavar="NAME", convert=name_or_path
    )
    method: str = _scoring("auto", "How to score. [default: by the model]", MODEL, choices=METHODS)
    segmenter: str | None = _scoring(
        None,
        "Split into morphemes before SentencePiece. [default: as the model says]",
        MODEL,
        choices=SEGMENTERS,
    )
    device: str = _free(
        "auto", "cpu, cuda, cuda:N or mps. [default: cuda, else cpu]", MODEL, convert=str
    )
    dtype: str = _scoring(
        "float32", "The number format. [default: float32]", MODEL, choices=DTYPES, convert=_dtype
    )
    max_memory: int | None = _free(
        None,
        "The most of the device's memory to take, such as 8GB. [default: what is free]",
        MODEL,
        metavar="SIZE",
        convert=size,
    )
    batch_tokens: int | None = _free(
        None,
        "Tokens that go through the model at once. [default: fitted to the device]",
        MODEL,
        metavar="N",
        convert=count,
    )
    trust_remote_code: bool = _free(False, "Run the model's own Python code.", MODEL)
    allow_pickle: bool = _free(False, "Unpickle arbitrary objects in a checkpoint.", MODEL)
    bos: str = _scoring(
        "auto",
        "The start token.",
        WHAT,
        metavar="auto|none|TOKEN",
        convert=_start_token,
        recorded_as="start_token",
    )
    separator: str | None = _scoring(
        None, "What joins context and text, and regions. [default: by spelling]", WHERE
    )

    def __post_init__(self) -> None:
        if self.bos is None:  # no start token, though None means the default in other options
            object.__setattr__(self, "bos", "none")
        super().__post_init__()


@dataclass(frozen=True)
class Dialect(Options):
    """How a file is written, where the file itself does not say."""

    format: str | None = option(
        None,
        "The tables' format.",
        FILES,
        choices=INPUT_FORMATS,
        flags=("--input-format", "--format"),
    )
    encoding: str | None = option(None, "The tables' encoding. [default: UTF-8]", FILES)
    delimiter: str | None = option(
        None, "What divides cells.", FILES, metavar="CHAR|tab", convert=_delimiter
    )
    quotes: str | None = option(
        None, "Whether quotation marks wrap cells or are text.", FILES, choices=QUOTES
    )
    sheet: str | None = option(None, "The name of the workbook's sheet.", FILES)


@dataclass(frozen=True)
class Layout(Options):
    """Where a table keeps its sentences, when the column names do not say."""

    variants: tuple[str, ...] = _columns("A wide table's sentence columns.")
    context: tuple[str, ...] = _columns("The context's columns, in order.")
    no_context: bool = option(False, "Score without a context, whatever the columns.", WHERE)
    item: tuple[str, ...] = _columns("The columns that name an item.")
    regions: tuple[str, ...] = _columns("One column for each region.")
    region_marker: str | None = option(
        None, "What divides the regions inside a text.", WHERE, metavar="MARK"
    )
    condition: tuple[str, ...] = option(
        (),
        "Build a condition from each row: its context's columns, a bar, and its regions' columns.",
        WHERE,
        metavar="NAME=[COL,...|]COL,...",
        convert=_conditions,
        repeatable=True,
    )
    fill: tuple[str, ...] = _columns("Each column's cell fills the text's blank, as a condition.")
    choices: str | None = _column("A list of alternatives, each a condition.")
    alternate: tuple[str, ...] = _columns(
        "Consecutive rows take these conditions in turn, and each turn is an item.",
        metavar="A,B,...",
    )
    word_rows: str | None = _column("Each row is one word; the result is your own rows.")
    position: str | None = _column("With --word-rows, each word's place in its text.")
    settings: tuple[str, ...] = _columns(
        "Score with the context, without it, and the column `argument` alone.",
        metavar=",".join(SETTINGS),
        choices=SETTINGS,
    )
    columns: tuple[str, ...] = _columns("Names for a table with no header.", metavar="NAME,...")
    verbatim: bool = _scoring(
        False, "Score cells exactly as written: outer spaces, NA, <eos> and blanks too.", WHERE
    )
    limit: int | None = option(
        None, "Only the first N items of each input.", metavar="N", convert=count
    )


@dataclass(frozen=True)
class Request(Options):
    """What to compute for each sentence."""

    level: str = option("sentence", "What a result row is. [default: sentence]", choices=LEVELS)
    fast: bool = option(False, "16-bit arithmetic, with close items scored again in float32.")
    words: str = option(
        "auto",
        "How to find words. [default: a `words` column, else by script]",
        WHAT,
        choices=WORD_RULES,
    )
    word_correction: bool = _scoring(False, "Apply the word-boundary correction.", WHAT)
    leading_space: bool = _scoring(False, "Put a space before a text with no context.", WHAT)
    eos: bool = _scoring(False, "Score the end token too.", WHAT)
    truncate: bool = _scoring(False, "Cut a context that is too long, from the left.", WHAT)
    stride: int | Literal["half"] | None = _scoring(
        None,
        "Score a text past the model's limit in windows that advance by N tokens.",
        WHAT,
        metavar="N",
        convert=_stride,
    )
    max_context: int | None = _scoring(
        None, "Predict each token from at most the N before it.", WHAT, metavar="N", convert=count
    )
    temperature: float = _scoring(
        1.0, "Divide the logits by T.", WHAT, metavar="T", convert=positive
    )
    predictors: tuple[str, ...] = option(
        (),
        "Add the entropy before each unit's first token, and that token's rank.",
        WHAT,
        metavar=",".join(PREDICTORS),
        choices=PREDICTORS,
        convert=names,
    )
    top_k: int | None = option(
        None, "Add the K likeliest tokens in that place.", WHAT, metavar="K", convert=count
    )
    frequencies: str | None = option(
        None,
        "Add the unigram log probability and SLOR, from word counts or wordfreq.",
        WHAT,
        metavar="FILE|LANGUAGE",
        convert=name_or_path,
    )
    chat: bool = _scoring(
        False, "Score the text as a reply to the context, under the model's chat template.", MODEL
    )
    chat_arg: tuple[str, ...] = _scoring(
        (),
        "An argument of the chat template, such as enable_thinking=false.",
        MODEL,
        metavar="KEY=VALUE",
        convert=_assignments,
        repeatable=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.word_correction and self.level == "token":
            raise PairscoreError("the word-boundary correction applies to words, not to tokens")
        if self.chat_arg and not self.chat:
            raise PairscoreError("--chat-arg needs --chat")

    def for_layout(self, layout: Layout) -> "Request":
        """Apply what a layout implies: rows of words are scored as words, at any length."""
        if layout.word_rows is None:
            return self
        if self.level not in ("sentence", "word"):
            raise PairscoreError(f"--word-rows gives word scores, so not --level {self.level}")
        stride = HALF_LIMIT if self.stride is None else self.stride
        return dataclasses.replace(self, level="word", stride=stride)

    @property
    def chat_arguments(self) -> dict[str, Any]:
        """Return `chat_arg` as the keywords of a chat template."""
        return dict(map(_assignment, self.chat_arg))

    @property
    def added_columns(self) -> tuple[str, ...]:
        """List the columns that these options add, beyond `RESULT_COLUMNS`."""
        asked = {name for name, value in vars(self).items() if value}
        return added_by(asked | set(self.predictors))


# The provenance's entries that change a text's score, and their values where one is not recorded.
SCORING_OPTIONS: dict[str, Any] = {
    declaration.recorded_as or name: as_json(defaults(group)[name])
    for group in (ModelSettings, Layout, Request)
    for name, declaration in declared(group).items()
    if declaration.changes is Changes.SCORES
}


def scoring_options(provenance: Mapping[str, Any]) -> dict[str, Any]:
    """Return what one model's provenance, of any release, says of `SCORING_OPTIONS`."""
    return {name: provenance.get(name, default) for name, default in SCORING_OPTIONS.items()}


def take_models(options: dict[str, Any]) -> tuple[ModelSettings, ...]:
    """Take each model at each revision. `model`, `revision` and `name` may be lists."""

    def listed(name: str) -> list[str]:
        given = options.pop(name, None)
        values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        try:
            return [name_or_path(value) for value in values if value is not None]
        except ValueError as error:
            raise PairscoreError(f"{name} {error}, not {type(given).__name__}") from None

    models, revisions, labels = listed("model"), listed("revision"), listed("name")
    if not models:
        raise PairscoreError("no model was given")
    if labels and len(labels) != len(models):
        raise PairscoreError(f"there are {len(models)} models and {len(labels)} of --name")
    for what, values in (("model", labels or models), ("revision", revisions)):
        if repeated := [value for value in values if values.count(value) > 1]:
            raise PairscoreError(f"the {what} {repeated[0]!r} is given twice")
    options["model"] = models[0]
    shared = take(ModelSettings, options)
    return tuple(
        dataclasses.replace(shared, model=model, name=label, revision=revision)
        for model, label in zip_longest(models, labels)
        for revision in revisions or _checkpoints(Path(model)) or [None]
    )


def _checkpoints(run: Path) -> Sequence[str | None]:
    """List a training run's `checkpoint-N` subfolders by N, unless it holds a model itself."""
    run = run.expanduser()
    if any((run / name).exists() for name in ("config.json", "adapter_config.json")):
        return []
    folders = [path.name for path in run.glob("checkpoint-*") if path.is_dir()]
    steps = {name: name.removeprefix("checkpoint-") for name in folders}
    return sorted(
        (name for name in steps if steps[name].isdecimal()), key=lambda name: int(steps[name])
    )


def check_fast(settings: ModelSettings, fast: bool) -> None:
    if fast and settings.dtype != "float32":
        raise PairscoreError(
            f"--fast checks its scores against float32, so leave out --dtype {settings.dtype}"
        )
