from pairscore.io.block import CommonSchema, conform, stack

__all__ = ["CommonSchema", "conform", "stack"]
