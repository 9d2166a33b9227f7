import pytest
from asking import Moat


@pytest.fixture
def moat():
    tool = Moat()
    with tool.process:
        yield tool
    assert tool.process.returncode == 0
