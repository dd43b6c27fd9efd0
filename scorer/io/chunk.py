"""The former name of `block`."""

from pairscore.io.block import Block as Chunk

__all__ = ["Chunk"]
