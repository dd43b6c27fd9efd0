"""Names what can become of an item: it is used, or left out for one reason."""

# An item's `_state` indexes this. Of several, the last counts.
STATES = ("ok", "close", "unknown", "truncated", "crossed", "unscored", "unpaired", "duplicated")
OK, CLOSE, UNKNOWN, TRUNCATED, CROSSED, UNSCORED, UNPAIRED, DUPLICATED = range(len(STATES))
