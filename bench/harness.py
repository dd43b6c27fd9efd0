"""Times lm-eval on our back end and on its own `hf`: `python -m bench.harness`.

Two local tasks, both from BLiMP's sentences: one paradigm under lm-eval's own template, and a
choice among four sentences after a passage of three. A time covers lm-eval's whole `evaluate`,
with the model and the task already loaded.
"""

import json
import tempfile
import time
from pathlib import Path
from typing import Any

import click
import torch

from bench import workloads
from pairscore.timing import figures, machine
from pairscore.timing.race import spread

Question = tuple[str, list[str], int]  # a passage, the choices, and the right one's place
HF_BATCHES = (8, 32)  # it is credited with the better


def write_tasks(folder: Path, pairs: list[tuple[str, str]], questions: list[Question]) -> list[str]:
    """Write lm-eval's files for good and bad sentences and for questions. Returns their names."""
    tasks: dict[str, tuple[list[dict[str, Any]], dict[str, Any]]] = {
        "local_blimp": (
            [{"good": good, "bad": bad} for good, bad in pairs],
            {"doc_to_text": "", "doc_to_choice": "{{[good, bad]}}", "doc_to_target": 0},
        ),
        "local_choice": (
            [dict(zip(("passage", "choices", "label"), one, strict=True)) for one in questions],
            {"doc_to_text": "passage", "doc_to_choice": "choices", "doc_to_target": "label"},
        ),
    }
    for name, (rows, template) in tasks.items():
        data = folder / f"{name}.jsonl"
        data.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
        task = template | {
            "task": name,
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": str(data), "cache_dir": str(folder / "cache")},
            "test_split": "train",
            "output_type": "multiple_choice",
            "metric_list": [
                {"metric": metric, "aggregation": "mean", "higher_is_better": True}
                for metric in ("acc", "acc_norm")
            ],
        }
        (folder / f"{name}.yaml").write_text(json.dumps(task), "utf-8")  # JSON is YAML
    return list(tasks)


def _questions(pairs: list[tuple[str, str]]) -> list[Question]:
    """Make questions of seven pairs: three good sentences, then one more among three bad ones."""
    questions = []
    for number in range(len(pairs) // 7):
        good, bad = zip(*pairs[7 * number : 7 * number + 7], strict=True)
        choices = list(bad[4:])
        choices.insert(number % 4, good[3])
        questions.append((" ".join(good[:3]), choices, number % 4))
    return questions


def _evaluate(lm: Any, manager: Any, task: str, limit: int | None = None) -> dict[str, Any]:
    from lm_eval.evaluator import evaluate

    loaded = manager.load([task])
    began = time.perf_counter()
    found = evaluate(lm, loaded, limit=limit, bootstrap_iters=0, log_samples=True)
    return {
        "seconds": time.perf_counter() - began,
        "acc": found["results"][task]["acc,none"],
        "acc_norm": found["results"][task]["acc_norm,none"],
        "scores": [score for one in found["samples"][task] for score, _ in one["filtered_resps"]],
    }


def _race(ours: Any, hf: Any, manager: Any, task: str, repeats: int) -> dict[str, Any]:
    runs: dict[int | None, list[dict[str, Any]]] = {batch: [] for batch in (None, *HF_BATCHES)}
    for lm in (ours, hf):
        _evaluate(lm, manager, task, limit=2)  # compiles our kernels, and warms both
    for _ in range(repeats):
        for batch, found in runs.items():
            hf.batch_size_per_gpu = batch or 1
            found.append(_evaluate(hf if batch else ours, manager, task))
    times = {batch: spread([run["seconds"] for run in found]) for batch, found in runs.items()}
    best = min(HF_BATCHES, key=lambda batch: times[batch]["seconds"])
    mine, theirs = runs[None][-1], runs[best][-1]
    return {
        "task": task,
        "requests": len(mine["scores"]),
        "pairscore": {**times[None], "acc": mine["acc"], "acc_norm": mine["acc_norm"]},
        "hf": {**times[best], "acc": theirs["acc"], "acc_norm": theirs["acc_norm"], "batch": best},
        "times_faster": times[best]["seconds"] / times[None]["seconds"],
        "largest_difference": figures.largest_difference(mine["scores"], theirs["scores"]),
    }


@click.command(help=__doc__)
@click.option("--model", default="openai-community/gpt2", show_default=True)
@click.option("--pairs", type=click.IntRange(14, 1000), default=140, show_default=True)
@click.option("--repeats", type=click.IntRange(1), default=1, show_default=True)
def main(model: str, pairs: int, repeats: int) -> None:
    import datasets
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    from pairscore.harness import PairscoreLM

    datasets.config.HF_HUB_OFFLINE = True  # the tasks are local
    sentences = [text for _, text in workloads.blimp(pairs)]
    good_and_bad = list(zip(sentences[::2], sentences[1::2], strict=True))
    ours, hf = PairscoreLM(model, device="cpu"), HFLM(model, device="cpu", dtype="float32")
    with tempfile.TemporaryDirectory() as folder:
        tasks = write_tasks(Path(folder), good_and_bad, _questions(good_and_bad))
        manager = TaskManager(include_path=folder, include_defaults=False)
        results = [_race(ours, hf, manager, task, repeats) for task in tasks]
    setting = {**machine.describe(torch.device("cpu")), "model": model, "repeats": repeats}
    figures.save({**setting, "results": results}, Path("out/bench/harness.json"))
    for result in results:
        click.echo(json.dumps(result))
    if any(r["pairscore"][key] != r["hf"][key] for r in results for key in ("acc", "acc_norm")):
        raise click.ClickException("the accuracies differ")


if __name__ == "__main__":
    main()
