"""A route is a function, and its signature says what it takes. The resolver and the OpenAPI document both read it.

After the `Call` come the path's parameters, and any of `query`, `body` (JSON) and `form` (multipart), each a
Shape. Powertools matches the routes; docs/architecture.md says why its validation is left off.
"""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, get_type_hints

from aws_lambda_powertools.event_handler import Response
from aws_lambda_powertools.utilities.data_classes import APIGatewayProxyEvent
from pydantic import BaseModel, ValidationError

from headrace.api.call import Call
from headrace.api.errors import Refusal
from headrace.api.forms import Attachment, read_form
from headrace.api.replies import JSON

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    function: Callable[..., BaseModel | Response[Any]]
    reply: type[BaseModel] | None  # for a function that encodes its own
    idempotent: bool

    @cached_property
    def hints(self) -> dict[str, Any]:
        return get_type_hints(self.function)

    def answer(self, call: Call, path: dict[str, str]) -> Response[Any]:
        reply = self.function(call, **path, **self._arguments(call))
        return Response(200, JSON, reply.model_dump_json()) if isinstance(reply, BaseModel) else reply

    def _arguments(self, call: Call) -> dict[str, BaseModel]:
        arguments = {}
        try:
            if shape := self.hints.get("query"):
                arguments["query"] = shape.model_validate(call.event.query_string_parameters)
            if shape := self.hints.get("body"):  # whatever its Content-Type, which curl -d gets wrong
                arguments["body"] = shape.model_validate_json(body_of(call.event) or b"{}", strict=True)
            if shape := self.hints.get("form"):
                fields = get_type_hints(shape, include_extras=True)
                attachment = next(name for name, hint in fields.items() if hint is Attachment)
                form = read_form(call.header("content-type"), body_of(call.event), attachment)
                arguments["form"] = shape.model_validate(form)
        except ValidationError as error:
            raise Refusal.of_validation(error) from None
        return arguments


class Routes(list[Route]):
    def add(
        self, method: str, path: str, *, reply: type[BaseModel] | None = None, idempotent: bool = False
    ) -> Callable[[F], F]:
        def register(function: F) -> F:
            self.append(Route(method, path, function, reply, idempotent))
            return function

        return register


def body_of(event: APIGatewayProxyEvent) -> bytes:
    text = event.body or ""
    return base64.b64decode(text) if event.is_base64_encoded else text.encode(errors="surrogatepass")
