"""One request from a browser, and the replies that a page can give."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, urlencode

from aws_lambda_powertools.event_handler import Response
from aws_lambda_powertools.utilities.data_classes import APIGatewayProxyEvent

from headrace.api.routing import body_of
from headrace.aws.stack import Stack
from headrace.console.api import Api, Json
from headrace.console.rendering import render

Reply = Response[Any]


@dataclass(frozen=True)
class Visit:
    stack: Stack
    event: APIGatewayProxyEvent
    api: Api

    @cached_property
    def me(self) -> Json:
        """Whose key it is. Asked afresh on each visit, so that a revoked key ends the session at once."""
        me: Json = self.api.get("/key")
        return me

    @property
    def path(self) -> str:
        """What follows /console."""
        return self.event.path.partition("/console")[2]

    @property
    def query(self) -> dict[str, str]:
        return self.event.query_string_parameters

    @property
    def text(self) -> str:
        return body_of(self.event).decode(errors="replace")

    @cached_property
    def form(self) -> dict[str, str]:
        return {name: value.strip() for name, value in parse_qsl(self.text)}

    def url(self, path: str, **query: object) -> str:
        """A relative address, since a stage or a custom domain puts more in front than the function is told."""
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{'../' * self.path.count('/')}console{path}{'?' if given else ''}{given}"

    def page(self, template: str, **values: object) -> Reply:
        return self.anyones_page(template, 200, {"me": self.me, **values})

    def anyones_page(self, template: str, status: int, values: Mapping[str, object]) -> Reply:
        common = {"url": self.url, "path": self.path, "query": self.query, "now": self.stack.now(), "me": None}
        return Response(status, "text/html; charset=utf-8", render(template, {**common, **values}))

    def redirect(self, path: str, **query: object) -> Reply:
        return Response(303, body="", headers={"Location": self.url(path, **query)})
