"""A layer of the decoder: a mixer, then a feed-forward part, each added to the residual stream."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pairscore.models.arithmetic import Arithmetic
from pairscore.models.parts.pack import Pack, State
from pairscore.models.parts.part import FeedForward, L, Mixer, Part
from pairscore.models.weights import Norm


@dataclass(frozen=True)
class Layer(Part[L]):
    mixer: Mixer[L]
    feed_forward: FeedForward[L]
    before_mixer: Norm | None = None
    after_mixer: Norm | None = None  # of its output, before that joins the residual stream
    after_feed_forward: Norm | None = None
    parallel: bool = False  # the feed-forward part reads the stream as the mixer found it

    def forward(
        self,
        ops: Arithmetic[Any, L],
        stream: Tensor,
        delta: Tensor | None,
        pack: Pack,
        state: State,
        last: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Run one pack, and return its stream and delta. The stream is changed in place.

        `delta` is the part of the residual stream that is not yet added: the next norm adds it.
        Past the `last` mixer no row affects another, so only the rows that predict go on.
        """
        rows = pack.rows if last and len(pack.rows) < len(pack) else None
        x = ops.add_norm(stream, delta, self.before_mixer)
        mixed = self.mixer.forward(ops, x, pack, state, rows)
        if self.after_mixer:
            mixed = ops.normalize(mixed, self.after_mixer)
        if rows is not None:
            stream = stream.index_select(0, rows)

        delta = self.feed_forward.forward(ops, stream, None if self.parallel else mixed, pack)
        if self.parallel:
            stream += mixed
        if self.after_feed_forward:
            delta = ops.normalize(delta, self.after_feed_forward)
        return stream, delta

    @property
    def pack_tokens(self) -> int:
        return self.feed_forward.pack_tokens
