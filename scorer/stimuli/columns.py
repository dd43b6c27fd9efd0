"""Names that have moved, for the modules that still import them from here."""

from pairscore.io.lists import is_list
from pairscore.names import plain_name
from pairscore.stimuli.cells import as_text

__all__ = ["as_text", "is_list", "plain_name"]
