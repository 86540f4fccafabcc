"""The API, called in this process with the visitor's key. So a page can show and do only what that key can."""

import json
from dataclasses import dataclass
from typing import Any

from aws_lambda_powertools.event_handler import APIGatewayRestResolver
from aws_lambda_powertools.utilities.typing import LambdaContext

from headrace.api.errors import Refusal

Json = dict[str, Any]


@dataclass(frozen=True)
class Api:
    resolver: APIGatewayRestResolver
    key: str

    def get(self, path: str, **query: object) -> Any:
        return json.loads(self.send("GET", path, query=query)["body"])

    def post(self, path: str, **body: object) -> Any:
        return json.loads(self.send("POST", path, body=json.dumps(body))["body"])

    def delete(self, path: str) -> Any:
        return json.loads(self.send("DELETE", path)["body"])

    def send(self, method: str, path: str, *, query: Json | None = None, body: str | None = None) -> Json:
        """The reply as API Gateway would get it. Raises the API's Refusal."""
        event = {
            "httpMethod": method,
            "path": path,
            "headers": {"authorization": f"Bearer {self.key}"},  # without Accept, no reply comes as base64
            "queryStringParameters": {name: str(value) for name, value in (query or {}).items() if value},
            "body": body,
        }
        reply = self.resolver.resolve(event, LambdaContext())
        if reply["statusCode"] >= 400:
            error = json.loads(reply["body"])["error"]
            raise Refusal(reply["statusCode"], error["code"], error["message"], error["param"])
        return reply
