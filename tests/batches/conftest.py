import pytest

from tests.support.model_server import ModelServer
from tests.support.moto_stack import Clock, moto_stack
from tests.support.rig import Rig


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def rig(server):
    clock = Clock()
    with moto_stack(clock) as stack:
        rig = Rig(stack, clock, server)
        rig.register()
        yield rig
