"""Public data for tests. It comes only from `PAIRSCORE_DATA`, and is never downloaded."""

import functools
import os

import pytest

from pairscore.benchmarks.sources import DataUnavailable
from pairscore.experiments import sources


@functools.cache
def public_data(name):
    """The folder of the unpacked repository `name`. Skips the test where it is absent."""
    if not os.environ.get("PAIRSCORE_DATA"):
        pytest.skip(f"needs the public data set {name}: set PAIRSCORE_DATA")
    try:
        return sources.fetch(name, offline=True)
    except DataUnavailable as error:
        pytest.skip(str(error))
