"""Times pseudo-log-likelihood against batched masked copies through transformers."""

import contextlib
import functools
from typing import Any

import torch
import transformers

from bench import workloads
from pairscore.settings import ModelSettings
from pairscore.timing.contenders import Ours
from pairscore.timing.figures import figures, largest_difference
from pairscore.timing.race import ContenderProcess, interleave

MODEL = "google-bert/bert-base-cased"


class MaskedCopies:
    """Batches copies of one length, so that this baseline wastes nothing on padding."""

    def __init__(self) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        self.model = transformers.AutoModelForMaskedLM.from_pretrained(MODEL).eval()

    @torch.inference_mode()
    def score(self, texts: list[str], batch: int) -> list[float]:
        by_length: dict[int, list[tuple[int, int, list[int]]]] = {}
        for row, ids in enumerate(self.tokenizer(texts).input_ids):
            by_length.setdefault(len(ids), []).extend(
                (row, at, ids) for at in range(1, len(ids) - 1)
            )
        totals = torch.zeros(len(texts), dtype=torch.float64)
        for copies in by_length.values():
            for start in range(0, len(copies), batch):
                rows, places, ids = map(
                    torch.tensor, zip(*copies[start : start + batch], strict=True)
                )
                each = torch.arange(len(ids))
                targets = ids[each, places]
                ids[each, places] = self.tokenizer.mask_token_id
                logprobs = self.model(ids).logits[each, places].log_softmax(-1)
                totals.index_add_(0, rows, logprobs[each, targets].double())
        return totals.tolist()


def time_masked(repeats: int) -> dict[str, Any]:
    texts = [text for _, text in workloads.blimp(30)]
    with contextlib.ExitStack() as stack:
        processes = {
            "pairscore": stack.enter_context(
                ContenderProcess(Ours, ModelSettings(MODEL, device="cpu"))
            ),
            "masked copies": (plain := stack.enter_context(ContenderProcess(MaskedCopies))),
        }
        batch = min((16, 64, 256), key=lambda size: plain.call("score", texts[:20], size)[0])
        arguments = {"pairscore": (texts,), "masked copies": (texts, batch)}
        runs = {
            name: functools.partial(process.call, "score", *arguments[name])
            for name, process in processes.items()
        }
        timings, work = interleave(runs, repeats), processes["pairscore"].call("work", texts)[1]
        results = [
            {
                "contender": name,
                **figures(processes[name], timing, work, 1.0),
                "times_ours": timing["seconds"] / timings["pairscore"][0]["seconds"],
                "largest_difference": largest_difference(scores, timings["masked copies"][1]),
            }
            for name, (timing, scores) in timings.items()
        ]
    return {"model": MODEL, "batch": batch, "work": work, "results": results}
