"""Finds a model's family, checks that nothing in it was changed, and reads it layer by layer."""

import functools
from typing import Any

from torch import nn

from pairscore.loaders.families.feed_forward import ACTIVATIONS, read_feed_forward, read_layer_input
from pairscore.loaders.families.mixers import long_rope_limit, read_mixer
from pairscore.loaders.families.source import Source, find, matrix
from pairscore.loaders.families.table import FAMILIES
from pairscore.models.linear import is_patched
from pairscore.models.parts.layer import Layer
from pairscore.models.weights import Embeddings, Linear, look_up

# The other kinds change with a text's length.
_FIXED_ROTATIONS = {"default", "linear", "llama3", "yarn", "proportional"}
_PLAIN_TORCH = (
    *(nn.Linear, nn.Embedding, nn.LayerNorm, nn.Conv1d),
    *(nn.Dropout, nn.Identity, nn.ModuleList, nn.SiLU, nn.ReLU),
)
# What a family may take from elsewhere in transformers. Nemotron-H has Zamba's norm in 5.17.
_BORROWED = ("Conv1D", "Zamba2RMSNormGated", *ACTIVATIONS)


def _is_stock(module: nn.Module, family_file: str) -> bool:
    """Tell whether transformers built this module so. Adapters and quantizers put their own in."""
    kind = type(module)
    known = kind in _PLAIN_TORCH or kind.__name__ in _BORROWED
    return (known or kind.__module__ == family_file) and not is_patched(module)


class Reader:
    """Reads any layer of a model, in its stored dtype, and leaves the model as it is.

    Raises NotImplementedError if the decoder cannot run the model.
    """

    def __init__(self, module: nn.Module) -> None:
        stacks = [part for part in module.modules() if type(part).__name__ in FAMILIES]
        if len(stacks) != 1 or not type(stacks[0]).__module__.startswith("transformers.models."):
            raise NotImplementedError("its family is not among the decoder's")
        self._stack: Any = stacks[0]
        self._family = FAMILIES[type(self._stack).__name__]
        self._source = Source(self._stack, self._family)
        self._layers = find(self._stack, self._family.layers)
        self.long_rope_limit = long_rope_limit(self._source)  # for `with_long_rope`
        self._refuse_changed_modules()
        self._refuse_variants()

    def _refuse_changed_modules(self) -> None:
        stack = self._stack
        for name, part in stack.named_modules():
            if _is_stock(part, type(stack).__module__):
                continue
            if type(part).__module__ == "transformers.activations" and not is_patched(part):
                raise NotImplementedError(f"its activation is {type(part).__name__}")
            raise NotImplementedError(f"its module {name} is replaced or hooked")

    def _refuse_variants(self) -> None:
        stack, config = self._stack, self._stack.config
        for name, part in stack.named_modules():
            if isinstance(part, nn.LayerNorm) and part.bias is None:
                raise NotImplementedError(f"its norm {name} has no bias")
        for setting in self._family.unsupported:
            if getattr(config, setting, None):
                raise NotImplementedError(f"it sets {setting}")
        rotary = find(stack, self._family.rotary)
        if rotary is not None and self.long_rope_limit is None:
            kinds = rotary.rope_type
            if not set(kinds.values() if isinstance(kinds, dict) else [kinds]) <= _FIXED_ROTATIONS:
                raise NotImplementedError("its rotary positions change with a text's length")
        is_opt = config.model_type == "opt"
        if is_opt and (stack.project_in is not None or not config.do_layer_norm_before):
            raise NotImplementedError("it projects its embeddings, or norms its residual stream")

    def __len__(self) -> int:
        return len(self._layers)

    def ends(self) -> Embeddings:
        source, family, stack = self._source, self._family, self._stack
        embedding = matrix(find(stack, family.embedding))
        positions = None
        if family.positions:
            place, _, name = family.positions.rpartition(".")
            table = matrix(find(stack, place), name)[family.first_position :]
            positions = functools.partial(look_up, table)
        scale = _factor(stack, family.embedding_scale)
        return Embeddings(
            embedding,
            embedding_scale=embedding.shape[1] ** 0.5 if family.scales_embedding else scale,
            positions=positions,
            embedding_norm=source.norm(stack, family.embedding_norm),
            final_norm=source.norm(stack, family.final_norm),
        )

    def layer(self, number: int) -> Layer[Linear]:
        source, family, layer = self._source, self._family, self._layers[number]
        return Layer(
            read_mixer(source, find(layer, family.mixer)),
            read_feed_forward(source, layer),
            before_mixer=source.norm(layer, family.before_mixer),
            after_mixer=source.norm(layer, family.after_mixer),
            after_feed_forward=source.norm(layer, family.after_feed_forward),
            parallel=bool(find(layer, family.parallel)),
            delta_scale=_factor(layer, family.delta_scale),
            own_input=read_layer_input(source, layer, number),
            stream_scale=_factor(layer, family.stream_scale),
        )


def _factor(module: nn.Module, place: str | None) -> float:
    return 1.0 if place is None else float(find(module, place))
