"""One declaration gives an option its flag, its keyword, its check and its record."""

import dataclasses

import click
import pytest
from click.testing import CliRunner

from pairscore import PairscoreError
from pairscore.cli.options import flags
from pairscore.options import Changes, count, option
from pairscore.settings import ModelSettings, Request, scoring_options


def test_a_new_option_needs_only_its_field():
    @dataclasses.dataclass(frozen=True)
    class Extended(Request):
        beam_width: int = option(1, "How wide.", changes=Changes.SCORES, convert=count)

    @click.command()
    @flags(Extended)
    def command(**options):
        click.echo(Extended(**options).recorded(Changes.SCORES)["beam_width"] + 1)

    assert CliRunner().invoke(command, ["--beam-width", "4"]).output == "5\n"
    assert "How wide." in CliRunner().invoke(command, ["--help"]).output
    with pytest.raises(PairscoreError, match="beam_width must be at least 1"):
        Extended(beam_width=0)


@pytest.mark.parametrize(
    ("given", "size"), [("8GB", 8 * 10**9), ("1.5 gb", 15 * 10**8), ("512MiB", 2**29), (4096, 4096)]
)
def test_sizes(given, size):
    assert ModelSettings("m", max_memory=given).max_memory == size


@pytest.mark.parametrize("given", ["8", "0GB", "-1GB", "lots", 0])
def test_a_size_needs_a_unit_and_must_be_above_0(given):
    with pytest.raises(PairscoreError, match="max_memory must be"):
        ModelSettings("m", max_memory=given)


@pytest.mark.parametrize(
    "options",
    [
        *({"temperature": value} for value in (0, -1, "nan", "inf", "warm")),
        *({"top_k": 2.5}, {"max_context": 0}, {"predictors": "entropy,size"}),
        *({"eos": "false"}, {"max_context": True}, {"chat_arg": "thinking", "chat": True}),
    ],
)
def test_a_bad_value_is_refused_by_its_options_name(options):
    with pytest.raises(PairscoreError, match=f"^{next(iter(options))} must be"):
        Request(**options)


@pytest.mark.parametrize(
    "given",
    [
        ["think=false", "n=3", "who=Mia"],
        ["who=Mia", "think=False", "n=3"],
        {"think": False, "n": 3, "who": "Mia"},
    ],
)
def test_chat_arguments_are_the_same_however_they_are_written(given):
    request = dataclasses.replace(Request(chat=True, chat_arg=given))
    assert request.chat_arguments == {"think": False, "n": 3, "who": "Mia"}
    assert request.chat_arg == ("n=3", "think=false", 'who="Mia"')


def test_an_option_that_an_older_result_lacks_had_its_default():
    recorded = Request(eos=True).recorded(Changes.SCORES)
    assert scoring_options({"eos": True}) == scoring_options(recorded) != scoring_options({})
