"""Asks each of the other scorers for the same number: the text's summed log probability.

All get torch's number of threads, one start token and length-sorted input. Weights are float32,
unless a peer's name says otherwise.
"""

import inspect
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from bench.workloads import Rows


class Peer:
    usual_batch = 8  # where the search for its best batch size begins
    counts_tokens = False  # whether a batch's size is in tokens, and not in sentences
    is_exact = True  # whether its arithmetic is float32

    @staticmethod
    def converted(name: str) -> str:
        """Put the model in the peer's own format, if it has one. That is done once, untimed."""
        return name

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
        """Return each pair's ids, and the length of its prefix."""
        whole, prefixes = (
            self.tokenizer(texts, add_special_tokens=False).input_ids
            for texts in ([a + b for a, b in pairs], [a for a, _ in pairs])
        )
        return whole, list(map(len, prefixes))


def float32_model(name: str) -> Any:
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
    usual_batch, counts_tokens = 512, True
    compute_type = "float32"

    def load(self, name: str) -> None:
        import ctranslate2

        threads = torch.get_num_threads()
        self.generator = ctranslate2.Generator(
            self.converted(name), compute_type=self.compute_type, intra_threads=threads
        )

    @staticmethod
    def converted(name: str) -> str:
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
    compute_type, is_exact = "int8", False


class CTranslate2Int16(CTranslate2):
    compute_type, is_exact = "int16", False

    def load(self, name: str) -> None:
        # Only its MKL back end has this mode, and on AMD's CPUs that is off by default.
        os.environ["CT2_USE_MKL"] = "1"
        super().load(name)


class Padded(Peer):
    """Runs what one writes first: padded batches through transformers, with all their logits."""

    def load(self, name: str) -> None:
        self.model = float32_model(name)

    @torch.inference_mode()
    def run(self, pairs: Rows, batch: int) -> list[float]:
        scores = []
        for at in range(0, len(pairs), batch):
            ids, prefixes = self.encode(pairs[at : at + batch])
            padded = pad_sequence(list(map(torch.tensor, ids)), batch_first=True)
            logprobs = self.model(padded, use_cache=False).logits.log_softmax(-1)
            picked = logprobs[:, :-1].gather(2, padded[:, 1:, None])[..., 0].double()
            for row, own, skip in zip(picked, ids, prefixes, strict=True):
                scores.append(float(row[skip - 1 : len(own) - 1].sum()))
        return scores


def _by_length(lists: list[list[int]], tokens: int) -> Iterator[tuple[list[int], torch.Tensor]]:
    """Yield the places and padded ids of batches of about `tokens`. Empty lists are left out."""
    order = sorted((i for i, ids in enumerate(lists) if ids), key=lambda i: -len(lists[i]))
    while order:
        count = max(1, tokens // len(lists[order[0]]))
        chosen, order = order[:count], order[count:]
        yield chosen, pad_sequence([torch.tensor(lists[i]) for i in chosen], batch_first=True)


class CachedContexts(Peer):
    """Runs each context once through transformers, and its texts on its keys and values.

    Contexts and texts are batched by length, and the head runs only where a token is scored.
    """

    usual_batch, counts_tokens = 256, True

    def load(self, name: str) -> None:
        self.model = float32_model(name)
        keywords = inspect.signature(self.model.base_model.forward).parameters
        self.cache_keyword = "cache" if "cache" in keywords else "past_key_values"  # its older name

    def _caches(self, contexts: list[list[int]], batch: int) -> list[torch.Tensor]:
        """Return each context's cache, as [tokens, layers, keys and values, heads, size]."""
        caches = {}
        for chosen, ids in _by_length(contexts, batch):
            layers = self.model.base_model(ids, use_cache=True).past_key_values.layers
            for row, place in enumerate(chosen):
                both = [torch.stack([one.keys[row], one.values[row]]) for one in layers]
                caches[place] = torch.stack(both).permute(3, 0, 1, 2, 4)[: len(contexts[place])]
        return [caches.get(place, torch.empty(0)) for place in range(len(contexts))]

    def _states(self, ids: torch.Tensor, caches: list[torch.Tensor]) -> torch.Tensor:
        lengths, places = torch.tensor([len(one) for one in caches]), torch.arange(ids.shape[1])
        if not lengths.any():
            return self.model.base_model(ids, use_cache=False).last_hidden_state
        past = transformers.DynamicCache()
        for number in range(caches[0].shape[1]):
            layer = pad_sequence([one[:, number] for one in caches], batch_first=True)
            past.update(*layer.permute(2, 0, 3, 1, 4), number)
        seen = torch.arange(int(lengths.max())) < lengths[:, None]
        return self.model.base_model(
            ids,
            attention_mask=torch.cat([seen, torch.ones_like(ids)], 1),
            position_ids=lengths[:, None] + places,
            **{self.cache_keyword: past},
        ).last_hidden_state

    @torch.inference_mode()
    def run(self, pairs: Rows, batch: int) -> list[float]:
        ids, prefixes = self.encode(pairs)
        # A context's last token goes with the text, whose first token it predicts.
        contexts = [tuple(own[: n - 1]) for own, n in zip(ids, prefixes, strict=True)]
        distinct = list(dict.fromkeys(contexts))
        caches = dict(zip(distinct, self._caches([*map(list, distinct)], batch), strict=True))
        sums = torch.zeros(len(ids), dtype=torch.float64)
        for with_context in (False, True):
            texts = [
                own[len(context) : -1] if bool(context) == with_context else []
                for own, context in zip(ids, contexts, strict=True)
            ]
            for chosen, padded in _by_length(texts, batch):
                states = self._states(padded, [caches[contexts[i]] for i in chosen])
                lengths = torch.tensor([len(texts[i]) for i in chosen])
                scored = states[torch.arange(padded.shape[1]) < lengths[:, None]]
                targets = torch.tensor([token for i in chosen for token in ids[i][prefixes[i] :]])
                logits = self.model.get_output_embeddings()(scored)
                picked = logits.log_softmax(1).gather(1, targets[:, None])[:, 0]
                sums.index_add_(0, torch.tensor(chosen).repeat_interleave(lengths), picked.double())
        return sums.tolist()
