"""The pytest plugin. Installing Tidemill makes its `tidemill` fixture available."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from tidemill.testing.throwaway import ThrowawayServer


@pytest.fixture
def tidemill() -> Iterator["ThrowawayServer"]:
    """An empty server for one test."""
    # Imported here because pytest loads this module in every run, wanted or not.
    from tidemill.testing.throwaway import ThrowawayServer

    with ThrowawayServer() as server:
        yield server
