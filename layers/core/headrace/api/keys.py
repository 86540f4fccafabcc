"""/v1/key"""

from typing import Literal

from pydantic import Field

from headrace.api.call import Call
from headrace.api.routing import Routes
from headrace.api.shapes import Shape

routes = Routes()


class KeyObject(Shape):
    id: str
    object: Literal["key"] = "key"
    owner: str | None = Field(description="Null for an operator's key.")
    operator: bool


@routes.add("GET", "/key")
def retrieve_key(call: Call) -> KeyObject:
    """Say whose key this call carries."""
    return KeyObject(id=call.caller.key.id, owner=call.caller.key.owner, operator=call.caller.is_operator)
