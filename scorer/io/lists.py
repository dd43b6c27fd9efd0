from pairscore.io.values import JSON_STRING, STRINGS, as_lists, is_list

__all__ = ["JSON_STRING", "STRINGS", "as_lists", "is_list"]
