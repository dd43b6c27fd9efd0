"""Keeps `--ray local` from reaching other hosts. Only this module touches Ray's private names."""

import contextlib
import os
from collections.abc import Iterator
from unittest import mock

from pairscore.errors import PairscoreError

_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",  # at Ray's 15, any other busy process starves the workers
    # Despite its name, this puts every system on loopback, with no probe for an outer address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
_PATCHES = {
    # What Ray made of that last variable, if it was imported before.
    "ray._private.ray_constants.ENABLE_RAY_CLUSTER": False,
    # With the dashboard and usage statistics both off, Ray still starts the dashboard's process,
    # which asks the metadata services of three clouds where it runs. No option stops that.
    "ray._private.services.start_api_server": lambda *arguments, **keywords: (None, None),
}


@contextlib.contextmanager
def keep_to_this_machine() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, _ENVIRONMENT))
        for name, replacement in _PATCHES.items():
            try:
                stack.enter_context(mock.patch(name, replacement))
            except (AttributeError, ImportError):
                raise PairscoreError(
                    f"--ray local needs {name}, which this Ray lacks. Start Ray yourself, with "
                    "`ray start --head`, and give its address"
                ) from None
        yield
