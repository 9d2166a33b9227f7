import pytest
from harness import serving


@pytest.fixture(scope="session")
def plain():
    with serving() as server:
        yield server
