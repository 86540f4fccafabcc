"""Looking into a batch: its progress over time, its requests beside their results, and its errors by cause."""

from typing import Literal

from pydantic import Field

from headrace.api.call import Call
from headrace.api.routing import Routes
from headrace.api.shapes import Shape
from headrace.batches.history import history_of
from headrace.owners.access import find_visible

routes = Routes()


class Sample(Shape):
    time: float
    answered: int = Field(description="The lines answered by then.")


class SampleList(Shape):
    object: Literal["list"] = "list"
    data: list[Sample]


@routes.add("GET", "/batches/<batch_id>/history")
def list_samples(call: Call, batch_id: str) -> SampleList:
    """How many lines had been answered at some moments of a batch's run."""
    samples = history_of(call.stack, find_visible(call.stack, call.caller, batch_id))
    return SampleList(data=[Sample(time=time, answered=answered) for time, answered in samples])
