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


@pytest.fixture
def in_miniature(monkeypatch):
    """A few dozen lines make several stretches, cuts, sections, ranges, shards and branches."""
    for name, value in {
        "inputs.outline.CUT_LINES": 4,
        "inputs.outline.SAMPLE_WEIGHT": 700,
        "domain.ordering.MOST_LINES": 6,
        "domain.stages.SMALLEST_TASK": 9000,
        "domain.stages.WEIGHT_PER_BRANCH": 9000,
        "batches.planning.scan.STRETCH_BYTES": 2500,
    }.items():
        monkeypatch.setattr(f"headrace.{name}", value)
