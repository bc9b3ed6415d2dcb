import pytest

from tests.upstream import target


@pytest.fixture(autouse=True, scope="session")
def _needs_a_target():
    assert target.is_chosen(), "run these with `make test-upstream UPSTREAM=sites` or `UPSTREAM=FOLDER`"
