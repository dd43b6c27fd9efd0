"""Teach R to convert our results, where R runs this package through reticulate."""

import sys
from typing import Any

# JSON keeps text, numbers, truth values and missing cells apart. reticulate depends on jsonlite.
_AS_DATA_FRAME = """invisible(registerS3method(
  "as.data.frame", "polars.dataframe.frame.DataFrame",
  function(x, ...) as.data.frame(jsonlite::fromJSON(as.character(x$write_json())), ...),
  envir = baseenv()
))"""


def register_with_r() -> None:
    """Make R's `as.data.frame` take a polars frame. Outside reticulate, do nothing."""
    # reticulate has a module `rpycall`, and an object `r` that evaluates what it is indexed with.
    r: Any = getattr(sys.modules.get("__main__"), "r", None)
    if "rpycall" in sys.modules and type(r).__name__ == "R":
        r[_AS_DATA_FRAME]
