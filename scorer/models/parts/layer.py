"""A layer of the decoder: a mixer, then a feed-forward part, each added to the residual stream."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pairscore.models.arithmetic import Arithmetic
from pairscore.models.parts.layer_input import LayerInput
from pairscore.models.parts.pack import Pack, State
from pairscore.models.parts.part import FeedForward, L, Mixer, Part
from pairscore.models.weights import Norm


@dataclass(frozen=True)
class Layer(Part[L]):
    """Has both parts in most families, but only one of the two in some."""

    mixer: Mixer[L] | None
    feed_forward: FeedForward[L] | None
    before_mixer: Norm | None = None
    after_mixer: Norm | None = None  # of its output, before that joins the residual stream
    after_feed_forward: Norm | None = None
    parallel: bool = False  # the feed-forward part reads the stream as the mixer found it
    delta_scale: float = 1.0  # of each part's output
    own_input: LayerInput[L] | None = None
    stream_scale: float = 1.0  # of the layer's whole result

    def forward(
        self,
        ops: Arithmetic[Any, L],
        stream: Tensor,
        delta: Tensor | None,
        pack: Pack,
        state: State,
        last: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Run one pack, and return its stream and delta. The stream is changed in place.

        `delta` is the part of the residual stream that is not yet added: the next norm adds it.
        Past the `last` mixer no row affects another, so only the rows that predict go on.
        """
        rows = pack.rows if last and len(pack.rows) < len(pack) else None
        if self.mixer:
            x = pack.note_noise(ops, ops.add_norm(stream, delta, self.before_mixer))
            mixed = self.mixer.forward(ops, x, pack, state, rows)
            delta = self._as_delta(ops, mixed, self.after_mixer)
        elif rows is not None and delta is not None:
            delta = delta.index_select(0, rows)
        if rows is not None:
            stream, pack.live = stream.index_select(0, rows), rows

        if self.feed_forward:
            fed = self.feed_forward.forward(ops, stream, None if self.parallel else delta, pack)
            if self.parallel and delta is not None:
                stream += delta
            delta = self._as_delta(ops, fed, self.after_feed_forward)
        if self.own_input:
            delta = self.own_input.forward(ops, stream, delta, pack)
        if self.stream_scale != 1:
            stream = stream if delta is None else stream.add_(delta)
            return stream.mul_(self.stream_scale), None
        return stream, delta

    def _as_delta(self, ops: Arithmetic[Any, L], output: Tensor, norm: Norm | None) -> Tensor:
        output = ops.normalize(output, norm) if norm else output
        return output if self.delta_scale == 1 else output.mul_(self.delta_scale)

    @property
    def pack_tokens(self) -> int:
        return self.feed_forward.pack_tokens if self.feed_forward else 0
