"""Reads the common families of transformers models into the decoder's parts."""

from pairscore.loaders.families.reader import Reader

__all__ = ["Reader"]
