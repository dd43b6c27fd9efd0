"""Scores with llama.cpp, through the C interface that llama-cpp-python exposes.

A token of a batch may belong to several sequences, which is how llama.cpp's own tool for multiple
choice shares a context. Here every shared prefix within a batch is run once.
"""

import ctypes
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.peers import Peer, float32_model
from bench.workloads import Rows
from pairscore.cache import cache_dir

_CAPACITY, _SEQUENCES = 2048, 256  # of a batch. The second is the library's own limit
_ROWS_IN_CACHE = 8  # of logits, that are summed together
_GGUF_NAMES = {
    "wte": "token_embd",
    "wpe": "position_embd",
    "ln_f": "output_norm",
    "h.": "blk.",
    "ln_1": "attn_norm",
    "ln_2": "ffn_norm",
    "attn.c_attn": "attn_qkv",
    "attn.c_proj": "attn_output",
    "mlp.c_fc": "ffn_up",
    "mlp.c_proj": "ffn_down",
}


def _write_gguf(module: Any, path: Path) -> None:
    import gguf

    config = module.config
    if config.model_type != "gpt2":
        raise NotImplementedError("this benchmark converts only GPT-2 to GGUF")
    writer = gguf.GGUFWriter(path, "gpt2")
    writer.add_block_count(config.n_layer)
    writer.add_context_length(config.n_positions)
    writer.add_embedding_length(config.n_embd)
    writer.add_feed_forward_length(config.n_inner or 4 * config.n_embd)
    writer.add_head_count(config.n_head)
    writer.add_layer_norm_eps(config.layer_norm_epsilon)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    for name, weight in module.base_model.named_parameters():
        values = weight.detach().t() if ".c_" in name else weight.detach()  # stored transposed
        for ours, theirs in _GGUF_NAMES.items():
            name = name.replace(ours, theirs)
        writer.add_tensor(name, values.contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class _Trie:
    """Holds the tokens of one batch. A node is a token, its position and its sequences."""

    def __init__(self) -> None:
        self.nodes: dict[tuple[int, int], int] = {}  # by parent and token
        self.positions: list[int] = []
        self.sequences: list[list[int]] = []
        self.edges: list[tuple[int, int, int]] = []  # a node, its target, and the target's row
        self.count = 0

    def shared(self, ids: list[int]) -> int:
        node: int | None = -1
        for length, token in enumerate(ids):
            if node is None or (node := self.nodes.get((node, token))) is None:
                return length
        return len(ids)

    def add(self, ids: list[int], first: int, row: int) -> None:
        node = -1
        for position, token in enumerate(ids[:-1]):
            node = self.nodes.setdefault((node, token), len(self.nodes))
            if node == len(self.positions):
                self.positions.append(position)
                self.sequences.append([])
            self.sequences[node].append(self.count)
            if position + 1 >= first:
                self.edges.append((node, ids[position + 1], row))
        self.count += 1


class LlamaCpp(Peer):
    usual_batch, counts_tokens = 256, True

    @staticmethod
    def converted(name: str) -> str:
        path = cache_dir() / "gguf" / f"{name.replace('/', '--')}.gguf"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                _write_gguf(float32_model(name), draft := Path(scratch) / "model.gguf")
                draft.rename(path)
        return str(path)

    def load(self, name: str) -> None:
        import llama_cpp

        self.llama = llama = llama_cpp
        self._silence = llama.llama_log_callback(lambda *_: None)  # must outlive the library's use
        llama.llama_log_set(self._silence, ctypes.c_void_p())
        llama.llama_backend_init()
        path, defaults = self.converted(name).encode(), llama.llama_model_default_params()
        model = llama.llama_model_load_from_file(path, defaults)
        if not model:
            raise RuntimeError("llama.cpp cannot load the converted model")
        self.vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
        settings = llama.llama_context_default_params()
        settings.n_ctx = settings.n_batch = _CAPACITY
        settings.n_seq_max, settings.kv_unified = _SEQUENCES, True
        settings.n_threads = settings.n_threads_batch = torch.get_num_threads()
        settings.type_k = settings.type_v = llama.GGML_TYPE_F32
        self.context = llama.llama_init_from_model(model, settings)
        self.batch = llama.llama_batch_init(_CAPACITY, 0, _SEQUENCES)

    def _add_scores(self, trie: _Trie, sums: torch.Tensor) -> None:
        llama, batch = self.llama, self.batch
        nodes, targets, rows = torch.tensor(trie.edges).T
        predicting, lines = nodes.unique(return_inverse=True)
        wanted = set(predicting.tolist())
        batch.n_tokens = len(trie.nodes)
        for (_, token), node in trie.nodes.items():
            batch.token[node], batch.pos[node] = token, trie.positions[node]
            batch.logits[node], batch.n_seq_id[node] = node in wanted, len(trie.sequences[node])
            for place, sequence in enumerate(trie.sequences[node]):
                batch.seq_id[node][place] = sequence
        llama.llama_memory_clear(llama.llama_get_memory(self.context), False)
        if code := llama.llama_decode(self.context, batch):
            raise RuntimeError(f"llama_decode returned {code}")
        shape = (len(predicting), self.vocabulary)
        logits = torch.from_numpy(
            np.ctypeslib.as_array(llama.llama_get_logits(self.context), shape)
        )
        totals = torch.cat([some.logsumexp(1) for some in logits.split(_ROWS_IN_CACHE)])
        sums.index_add_(0, rows, (logits[lines, targets] - totals[lines]).double())

    def run(self, pairs: Rows, batch: int) -> list[float]:
        ids, prefixes = self.encode(pairs)
        sums, trie = torch.zeros(len(ids), dtype=torch.float64), _Trie()
        for row in sorted(range(len(ids)), key=ids.__getitem__):
            shared = trie.shared(ids[row])
            is_full = len(trie.nodes) + len(ids[row]) > _CAPACITY or trie.count == _SEQUENCES
            # A batch that has its tokens still takes the sequences that it holds much of.
            if is_full or (len(trie.nodes) >= batch and 3 * shared < len(ids[row])):
                self._add_scores(trie, sums)
                trie = _Trie()
            trie.add(ids[row], prefixes[row], row)
        self._add_scores(trie, sums)
        return sums.tolist()
