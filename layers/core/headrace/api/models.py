"""/v1/models"""

from typing import Literal, Self
from urllib.parse import unquote

from pydantic import Field

from headrace.api.call import Call
from headrace.api.errors import Refusal
from headrace.api.routing import Routes
from headrace.api.shapes import Shape
from headrace.batches import steering
from headrace.domain.faults import quoted
from headrace.domain.models import Endpoint
from headrace.domain.prices import Price
from headrace.domain.registrations import ModelEntry
from headrace.models.fingerprint import fingerprint_of
from headrace.owners.access import models_for

routes = Routes()


class ModelObject(Shape):
    """Where a model is served is the operator's business, and is left out."""

    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: Literal["headrace"] = "headrace"
    endpoints: list[Endpoint] = Field(description="What a batch may ask of it.")
    fingerprint: str = Field(description="Changes with whatever can change its answers, and with nothing else.")
    price: Price | None

    @classmethod
    def of(cls, entry: ModelEntry, fingerprint: str) -> Self:
        return cls(
            id=entry.name,
            created=entry.created_at,
            endpoints=entry.model.endpoints,
            fingerprint=fingerprint,
            price=entry.model.price,
        )


class ModelPaused(Shape):
    id: str
    object: Literal["model"] = "model"
    paused: bool


class ModelList(Shape):
    object: Literal["list"] = "list"
    data: list[ModelObject]


@routes.add("GET", "/models")
def list_models(call: Call) -> ModelList:
    """List the registered models that the key may use."""
    entries = [entry for entry in models_for(call.stack, call.caller.key.owner) if not entry.problem]
    return ModelList(data=[ModelObject.of(entry, fingerprint_of(call.stack, entry.model)) for entry in entries])


@routes.add("GET", "/models/<model>")
def retrieve_model(call: Call, model: str) -> ModelObject:
    """Describe a registered model."""
    name = unquote(model)
    if found := next((entry for entry in list_models(call).data if entry.id == name), None):
        return found
    raise Refusal(404, "model_not_found", f"Model {quoted(name)} is not registered. See GET /v1/models.", "model")


@routes.add("POST", "/models/<model>/pause")
def pause_model(call: Call, model: str) -> ModelPaused:
    """Drain a model: its calls in flight finish, and no more start. For an operator."""
    steering.pause_model(call.stack, call.caller, name := unquote(model))
    return ModelPaused(id=name, paused=True)


@routes.add("POST", "/models/<model>/resume")
def resume_model(call: Call, model: str) -> ModelPaused:
    """Undo a model's pause. For an operator."""
    steering.resume_model(call.stack, call.caller, name := unquote(model))
    return ModelPaused(id=name, paused=False)
