from pairscore.io.values import to_text

__all__ = ["to_text"]
