"""Reads the common families of transformers models into the decoder's parts."""

from pairscore.loaders.families.reader import Reader
from pairscore.loaders.families.source import Tensors

__all__ = ["Reader", "Tensors"]
