import re
from importlib import resources

from pairscore import Scorer
from pairscore.io import read_table
from tests.scores import run


def test_the_demo_says_which_sentence_scores_higher(tiny_model):
    scores = Scorer(tiny_model).score(read_table(resources.files("pairscore") / "data/demo.csv"))
    good, bad = (scores.filter(condition=name)["logprob"] for name in ("good", "bad"))
    wins = (good > bad).to_list()
    shown = run("demo", "-m", tiny_model).stdout
    assert [verdict == "prefers" for verdict in re.findall(r"\[(prefers|DOES NOT)", shown)] == wins
    assert f"in {sum(wins)} of 10 pairs" in shown
