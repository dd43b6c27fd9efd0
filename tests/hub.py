"""Released models for tests."""

import pytest

from pairscore import PairscoreError
from pairscore.loaders.source import locate_model


def hub_model(name):
    """`name`, if the hub or its cache has the model. Else the test is skipped."""
    try:
        locate_model(name)
    except PairscoreError as error:
        pytest.skip(f"needs {name} from the hub: {error}")
    return name
