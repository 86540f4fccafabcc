"""Who is calling, and what their key reaches. The API and the console find records only through this.

An operator's key has no owner. So whatever asks for the caller's own things, as all that reads content must,
is refused to an operator here, in one place.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from headrace.aws.clients import AWS_ERRORS
from headrace.aws.reads import limits_of
from headrace.aws.stack import Stack
from headrace.domain.batches import Batch
from headrace.domain.errors import Declined, Forbidden, NotFound
from headrace.domain.faults import quoted
from headrace.domain.files import File, Upload
from headrace.domain.ids import is_id
from headrace.domain.keys import ApiKey, KeyUse
from headrace.domain.records import UnreadableRecord
from headrace.domain.registrations import ModelEntry
from headrace.domain.usage import date_of

Owned = TypeVar("Owned", File, Upload, Batch)

_PREFIXES = {File: "file-", Upload: "upload_", Batch: "batch_"}
_noted: dict[str, str] = {}  # key id -> the last day of use that this process has stored


class BadKey(Declined):
    code = "invalid_api_key"


class NoSuch(NotFound):
    def __init__(self, what: str, given: str, param: str | None = None) -> None:
        super().__init__(
            f"There is no {what} {quoted(given)}. Check the id and the key; it may also have expired.", param
        )


@dataclass(frozen=True)
class Caller:
    key: ApiKey

    @property
    def is_operator(self) -> bool:
        return self.key.owner is None

    @property
    def owner(self) -> str:
        if self.key.owner is None:
            raise Forbidden("An operator key sees and steers batches, but has no files or results. Use an owner's key.")
        return self.key.owner

    def sees(self, owner: str) -> bool:
        return self.key.owner in (None, owner)

    def narrowed_to(self, owner: str | None) -> str | None:
        """Whose things to list, given whose were asked for. None is everybody's."""
        if owner and not self.sees(owner):
            self.need_operator()
        return owner or self.key.owner

    def need_operator(self) -> None:
        if not self.is_operator:
            raise Forbidden('This needs an operator key, which "headrace keys create --operator" makes.')


def authenticate(stack: Stack, text: str) -> Caller:
    """The key is read afresh each time, so that revoking it takes effect at once."""
    key_id = ApiKey.id_in(text)
    key = next(iter(stack.registry.get_many(ApiKey.places(key_id))), None) if key_id else None
    if key is None or not key.matches(text):
        raise BadKey('The key is wrong or has been revoked. The operator makes one with "headrace keys create".')
    if key.has_expired(stack.now()):
        raise BadKey('The key has expired. The operator makes a new one with "headrace keys create".')
    _note_use(stack, key)
    return Caller(key)


def find_own(stack: Stack, caller: Caller, kind: type[Owned], record_id: str, param: str | None = None) -> Owned:
    """One of the caller's records. Another's, an expired or a deleted one is like one that never was."""
    owner, record = caller.owner, stored(stack, kind, record_id)
    if record is None or record.owner != owner or not record.exists(stack.now()):
        raise NoSuch(kind.__name__.lower(), record_id, param)
    return record


def find_visible(stack: Stack, caller: Caller, batch_id: str) -> Batch:
    """A batch to describe or steer: the caller's own or, for an operator, anyone's. Not for reading its content."""
    batch = stored(stack, Batch, batch_id)
    if batch is None or not caller.sees(batch.owner) or not batch.exists(stack.now()):
        raise NoSuch("batch", batch_id)
    return batch


def stored(stack: Stack, kind: type[Owned], record_id: str) -> Owned | None:
    return stack.state.get(kind.at(record_id)) if is_id(_PREFIXES[kind], record_id) else None


def models_for(stack: Stack, owner: str | None) -> list[ModelEntry]:
    """The models that an owner may use, or all of them. To the owner, the others are not registered."""
    entries = stack.models.entries()
    if owner is None:
        return entries
    limits = limits_of(stack, owner)
    return [entry for entry in entries if limits.allows(entry.name)]


def _note_use(stack: Stack, key: ApiKey) -> None:
    if _noted.get(key.id) != (today := date_of(stack.now())):
        with suppress(*AWS_ERRORS, UnreadableRecord):  # not worth failing a request for
            stack.state.upsert(KeyUse(key.id, today), lambda use: use.note(today))
            _noted[key.id] = today
