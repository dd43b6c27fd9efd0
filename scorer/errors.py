"""The one exception that users are meant to see."""


class PairscoreError(Exception):
    """A bad call, input or model. The message names the cause and, where there is one, the fix."""
