import gc

import pytest

from keelwright.cli import collect_garbage_rarely


@pytest.fixture(autouse=True, scope="module")
def rare_garbage_collections():
    """As on the command line. The operations keep their worlds to the end, so no later collection need walk those."""
    usual = gc.get_threshold()
    collect_garbage_rarely()
    yield
    gc.collect()
    gc.freeze()
    gc.set_threshold(*usual)
