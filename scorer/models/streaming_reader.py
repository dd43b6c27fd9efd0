"""Converts layers from the checkpoint one after another, and reads ahead while each one runs."""

import mmap
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pairscore.models.arithmetic import Arithmetic
from pairscore.models.parts.layer import Layer
from pairscore.models.streaming_plan import linears
from pairscore.models.streaming_tensor import Fetch, loaded, stored
from pairscore.models.weights import Linear


def read(linear: Linear, fetch: Fetch | None = None) -> Linear:
    """Bring a linear layer to its device, with its weight in the stored dtype."""
    bias = None if linear.bias is None else loaded(linear.bias)
    return replace(linear, weight=stored(linear.weight, fetch), bias=bias)


class LayerReader:
    """Yields layers in the arithmetic's form. Each one is valid until the next is asked for."""

    def __init__(self, layers: list[Layer[Linear]], arithmetic: Arithmetic[Any, Any]) -> None:
        self._layers, self._arithmetic = layers, arithmetic
        # torch keeps freed memory by stream, so one stream must serve every chunk.
        on_gpu = layers and arithmetic.device.type == "cuda"
        self._stream: Any = torch.cuda.Stream(arithmetic.device) if on_gpu else None

    def after(self, resident: list[Layer[Any]]) -> Generator[Layer[Any], None, None]:
        """Yield the `resident` layers while the first of ours is read, and then ours."""
        if not self._layers:
            yield from resident
            return
        thread = ThreadPoolExecutor(1, "pairscore-weights")
        try:
            yield from (self._on_gpu if self._stream else self._on_host)(resident, thread)
        finally:
            thread.shutdown(wait=bool(self._stream), cancel_futures=True)
            if self._stream:  # no later copy may overwrite a layer that is still at work
                torch.cuda.synchronize(self._arithmetic.device)

    def _on_host(
        self, resident: list[Layer[Any]], thread: ThreadPoolExecutor
    ) -> Iterator[Layer[Any]]:
        """Convert between layers, into the last one's memory. The thread only reads the disk."""

        def read_ahead(layers: list[Layer[Linear]]) -> None:
            weights = [linear.weight for layer in layers for linear in linears(layer)]
            files = {id(file): file for weight in weights for file in getattr(weight, "files", ())}
            for file in files.values():
                thread.submit(_touch, file)

        read_ahead(self._layers[:1])
        yield from resident
        buffers: dict[tuple[Any, ...], Any] = {}
        for number, layer in enumerate(self._layers):
            read_ahead(self._layers[number + 1 : number + 2])
            yield self._into(buffers, layer)

    def _into(self, buffers: dict[tuple[Any, ...], Any], layer: Layer[Linear]) -> Layer[Any]:
        """Convert a layer into those `buffers` that have its shapes, and free the others first."""
        keys = [(n, x.weight.shape, x.gated) for n, x in enumerate(linears(layer))]
        for key in buffers.keys() - keys:
            del buffers[key]
        remaining = iter(keys)

        def convert(linear: Linear) -> Any:
            key = next(remaining)
            buffers[key] = self._arithmetic.prepare(read(linear), buffers.pop(key, None))
            return buffers[key]

        converted: Layer[Any] = layer.converted(convert)
        return converted

    def _on_gpu(
        self, resident: list[Layer[Any]], thread: ThreadPoolExecutor
    ) -> Iterator[Layer[Any]]:
        """Copy and convert the next layer on a second stream. torch reuses the memory."""
        device = self._arithmetic.device

        def fetch(piece: Tensor) -> Tensor:
            return piece.contiguous().pin_memory().to(device, non_blocking=True)

        @torch.inference_mode()
        def convert(layer: Layer[Linear]) -> Any:
            with torch.cuda.stream(self._stream):
                converted = layer.converted(lambda x: self._arithmetic.prepare(read(x, fetch)))
            self._stream.synchronize()
            return converted

        def start(layer: Layer[Linear]) -> Future[Layer[Any]]:
            # It may be given the memory of any layer whose work has been queued by now.
            self._stream.wait_stream(torch.cuda.current_stream(device))
            return thread.submit(convert, layer)

        coming = start(self._layers[0])
        yield from resident
        for following in self._layers[1:]:
            ready, coming = coming.result(), start(following)
            yield ready
        yield coming.result()


def _touch(file: Tensor) -> None:
    """Read a byte of each page, so that the system fetches it. numpy lets other threads run."""
    if file.is_contiguous():
        file.view(-1).view(torch.uint8).numpy()[:: mmap.PAGESIZE].sum()
