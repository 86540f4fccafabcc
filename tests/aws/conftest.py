import pytest

from tests.support.moto_stack import moto_stack


@pytest.fixture
def stack():
    with moto_stack() as stack:
        yield stack
