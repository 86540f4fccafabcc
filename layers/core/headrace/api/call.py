"""One request, and the owner whose key it carries. Routes reach records only through it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self, TypeVar

from aws_lambda_powertools.utilities.data_classes import APIGatewayProxyEvent

from headrace.api.errors import Refusal
from headrace.aws.stack import Stack
from headrace.domain.batches import Batch
from headrace.domain.files import File, Upload
from headrace.domain.ids import is_id
from headrace.domain.owners import ApiKey
from headrace.telemetry import logger

Owned = TypeVar("Owned", File, Upload, Batch)

_PREFIXES = {File: "file-", Upload: "upload_", Batch: "batch_"}


def key_in(headers: Mapping[str, str]) -> str:
    """The key as OpenAI's clients send it, or as Azure's do. Empty if there is none."""
    scheme, _, text = headers.get("authorization", "").strip().partition(" ")
    bearer = text.strip() if scheme.lower() == "bearer" else ""
    return bearer or headers.get("api-key", "").strip()


@dataclass(frozen=True)
class Call:
    stack: Stack
    event: APIGatewayProxyEvent
    owner: str

    @classmethod
    def authenticate(cls, stack: Stack, event: APIGatewayProxyEvent) -> Self:
        """The key is read afresh for each request, so that revoking it takes effect at once."""
        if not (text := key_in(event.headers)):
            raise Refusal(401, "missing_api_key", 'No key was given. Send it as "Authorization: Bearer KEY".')
        key_id = ApiKey.id_in(text)
        key = stack.registry.get(ApiKey.at(key_id)) if key_id else None
        if key is None or not key.matches(text):
            message = 'The key is wrong or has been revoked. The operator makes one with "headrace keys create".'
            raise Refusal(401, "invalid_api_key", message)
        logger.append_keys(owner=key.owner)
        return cls(stack, event, key.owner)

    def header(self, name: str) -> str:
        return str(self.event.headers.get(name) or "")

    def find(self, kind: type[Owned], record_id: str, param: str | None = None) -> Owned:
        """One of the owner's records. Another's, an expired or a deleted one is like one that never was."""
        record = self.find_even_if_gone(kind, record_id, param)
        if not record.exists(self.stack.now()):
            raise Refusal.not_found(kind.__name__.lower(), record_id, param)
        if kind is Batch:
            logger.append_keys(batch_id=record_id)
        return record

    def find_even_if_gone(self, kind: type[Owned], record_id: str, param: str | None = None) -> Owned:
        record = self.stack.state.get(kind.at(record_id)) if is_id(_PREFIXES[kind], record_id) else None
        if record is None or record.owner != self.owner:
            raise Refusal.not_found(kind.__name__.lower(), record_id, param)
        return record
