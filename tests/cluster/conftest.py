from contextlib import ExitStack
from itertools import count

import pytest
from servers import ServerProcess


@pytest.fixture
def start_node(tmp_path):
    """Starts a server on the store at a URL."""
    numbers = count()
    with ExitStack() as running:
        started = []

        def start(url):
            started.append(
                running.enter_context(ServerProcess(tmp_path / f"node{next(numbers)}", "--store", url))
            )
            return started[-1]

        yield start
    for node in started:
        assert "Traceback" not in node.log.read_text(), node.log.read_text()
