"""Issuing, listing and revoking API keys."""

from dataclasses import dataclass
from typing import Any

from headrace.aws.dynamodb import skip
from headrace.aws.stack import Stack
from headrace.domain.errors import InvalidValue, NotFound
from headrace.domain.keys import ApiKey, KeyUse
from headrace.domain.owners import check_owner_name
from headrace.domain.records import Key, UnreadableRecord

LONGEST_LABEL = 100


class UnknownKey(NotFound):
    def __init__(self) -> None:  # what was given is not repeated, as it may be a mistyped key
        super().__init__('There is no key with that id. See "headrace keys list".')


@dataclass(frozen=True)
class Keys:
    readable: list[ApiKey]
    unreadable: dict[str, str]  # id -> why


def issue_key(
    stack: Stack, owner: str | None, *, label: str | None = None, seconds: int | None = None
) -> tuple[ApiKey, str]:
    """An owner's key, or with no owner an operator's. Returns its record, and the key, which is stored nowhere."""
    if owner is not None:
        check_owner_name(owner)
    if label and not (len(label) <= LONGEST_LABEL and label.isprintable()):
        raise InvalidValue(f"A label is one line of at most {LONGEST_LABEL} characters.")
    now = stack.now()
    record, text = ApiKey.issue(owner, now, label or None, None if seconds is None else int(now) + seconds)
    return stack.registry.create(record), text


def all_keys(stack: Stack) -> Keys:
    unreadable: dict[str, str] = {}

    def note(key: Key[Any], error: UnreadableRecord) -> None:
        unreadable[key.sk] = str(error)

    keys = [key for partition in ApiKey.PARTITIONS for key in stack.registry.partition(ApiKey, partition, note)]
    return Keys(sorted(keys, key=lambda key: (key.owner or "", key.created_at)), unreadable)


def last_used(stack: Stack) -> dict[str, str]:
    """The UTC day, by key id."""
    return {use.id: use.date for use in stack.state.partition(KeyUse, KeyUse.PARTITION, skip)}


def revoke_key(stack: Stack, id_or_key: str) -> tuple[str, ApiKey | None]:
    """Returns its id, and its record where that could be read."""
    key_id, keys = ApiKey.id_in(id_or_key) or id_or_key, all_keys(stack)
    key = next((key for key in keys.readable if key.id == key_id), None)
    if key is None and key_id not in keys.unreadable:
        raise UnknownKey
    for place in ApiKey.places(key_id):
        stack.registry.delete(place)
    stack.state.delete(KeyUse.at(key_id))
    return key_id, key
