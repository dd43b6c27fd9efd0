"""The other scorers, each asked for the same number: the text's summed log probability.

All get torch's number of threads, one start token and length-sorted input. Weights are float32,
unless a peer's name says otherwise.
"""

import os
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

from bench.workloads import Rows


class Peer:
    first_batch = 8  # where the search for its best batch size begins

    def __init__(self, name: str) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.load(name)
        self.score([("a", "b c"), ("", "b d")], 2)

    def load(self, name: str) -> None:
        raise NotImplementedError

    def score(self, rows: Rows, batch: int) -> list[float]:
        start = self.tokenizer.bos_token
        return self.run([(start + c, " " + t if c else t) for c, t in rows], batch)

    def run(self, pairs: Rows, batch: int) -> list[float]:
        raise NotImplementedError

    def encode(self, pairs: Rows) -> tuple[list[list[int]], list[int]]:
        """Each pair's ids, and the length of its prefix."""
        whole, prefixes = (
            self.tokenizer(texts, add_special_tokens=False).input_ids
            for texts in ([a + b for a, b in pairs], [a for a, _ in pairs])
        )
        return whole, list(map(len, prefixes))


def _model(name: str) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()


class Minicons(Peer):
    def load(self, name: str) -> None:
        from minicons.scorer import IncrementalLMScorer

        self.scorer = IncrementalLMScorer(name, "cpu", dtype=torch.float32)

    def run(self, pairs: Rows, batch: int) -> list[float]:
        scores = []
        for at in range(0, len(pairs), batch):
            prefixes, texts = map(list, zip(*pairs[at : at + batch], strict=True))
            # minicons mistakes a written start token for padding, so it adds its own.
            prefixes = [prefix.removeprefix(self.tokenizer.bos_token) for prefix in prefixes]
            scores += self.scorer.conditional_score(
                prefixes, texts, separator="", bos_token=True, reduction=lambda x: x.sum(0).item()
            )
        return scores


class LmEval(Peer):
    def load(self, name: str) -> None:
        from lm_eval.models.huggingface import HFLM

        self.lm = HFLM(name, device="cpu", dtype="float32", add_bos_token=False)

    def run(self, pairs: Rows, batch: int) -> list[float]:
        from lm_eval.api.instance import Instance

        self.lm.batch_size_per_gpu = batch
        requests = [
            Instance("loglikelihood", {}, pair, number) for number, pair in enumerate(pairs)
        ]
        return [score for score, _ in self.lm.loglikelihood(requests, disable_tqdm=True)]


class CTranslate2(Peer):
    first_batch = 512  # tokens
    compute_type = "float32"

    def load(self, name: str) -> None:
        import ctranslate2

        threads = torch.get_num_threads()
        self.generator = ctranslate2.Generator(
            self.converted(name), compute_type=self.compute_type, intra_threads=threads
        )

    @staticmethod
    def converted(name: str) -> str:
        """The model in CTranslate2's format. Converting is done once, and is not timed."""
        from ctranslate2.converters import TransformersConverter

        from pairscore.cache import cache_dir

        folder = cache_dir() / "ctranslate2" / name.replace("/", "--")
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                draft = Path(scratch) / "model"
                TransformersConverter(name).convert(str(draft), quantization="float32")
                draft.rename(folder)
        return str(folder)

    def run(self, pairs: Rows, batch: int) -> list[float]:
        ids, prefixes = self.encode(pairs)
        tokens = list(map(self.tokenizer.convert_ids_to_tokens, ids))
        found = self.generator.score_batch(tokens, max_batch_size=batch, batch_type="tokens")
        return [sum(one.log_probs[skip - 1 :]) for one, skip in zip(found, prefixes, strict=True)]


class CTranslate2Int8(CTranslate2):
    compute_type = "int8"


class CTranslate2Int16(CTranslate2):
    compute_type = "int16"

    def load(self, name: str) -> None:
        # Only its MKL back end has this mode, and on AMD's CPUs that is off by default.
        os.environ["CT2_USE_MKL"] = "1"
        super().load(name)


class Padded(Peer):
    """What one writes first: padded batches through transformers, with all their logits."""

    def load(self, name: str) -> None:
        self.model = _model(name)

    @torch.inference_mode()
    def run(self, pairs: Rows, batch: int) -> list[float]:
        scores = []
        for at in range(0, len(pairs), batch):
            ids, prefixes = self.encode(pairs[at : at + batch])
            padded = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, ids)), batch_first=True)
            logprobs = self.model(padded, use_cache=False).logits.log_softmax(-1)
            picked = logprobs[:, :-1].gather(2, padded[:, 1:, None])[..., 0].double()
            for row, own, skip in zip(picked, ids, prefixes, strict=True):
                scores.append(float(row[skip - 1 : len(own) - 1].sum()))
        return scores


PEERS: dict[str, type[Peer]] = {
    "minicons": Minicons,
    "lm-eval": LmEval,
    "CTranslate2": CTranslate2,
    "CTranslate2-int16": CTranslate2Int16,
    "CTranslate2-int8": CTranslate2Int8,
}
