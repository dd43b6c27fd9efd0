"""`pairscore demo`."""

from importlib import resources

import click


@click.command()
@click.option("-m", "--model", default="openai-community/gpt2", show_default=True)
def demo(model: str) -> None:
    """Score ten bundled, model-written pairs with contexts."""
    from pairscore.api import Scorer
    from pairscore.io import read_table

    with resources.as_file(resources.files("pairscore") / "data" / "demo.csv") as path:
        scores = Scorer(model).score(read_table(path))
    click.echo(f"Log probabilities in nats under {model}. The pairs are model-written.")
    items, wins = scores.partition_by("item"), 0
    for item in items:
        good, bad = item["logprob"]
        wins += (won := None not in (good, bad) and good > bad)
        verdict = "prefers the good one" if won else "DOES NOT prefer the good one"
        click.echo(f"\n{item['item'][0]}: {item['context'][0]}  [{verdict}]")
        for condition, logprob, text, status in item.select(
            "condition", "logprob", "text", "status"
        ).rows():
            click.echo(
                f"  {condition:4} {status if logprob is None else f'{logprob:7.2f}'}  {text}"
            )
    click.echo(f"\nThe good sentence is the more probable in {wins} of {len(items)} pairs.")
