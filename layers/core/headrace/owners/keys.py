"""Issuing, listing and revoking API keys."""

from dataclasses import dataclass

from headrace.aws.stack import Stack
from headrace.domain.errors import NotFound
from headrace.domain.owners import ApiKey, check_owner_name


class UnknownKey(NotFound):
    def __init__(self) -> None:  # what was given is not repeated, as it may be a mistyped key
        super().__init__('There is no key with that id. See "headrace keys list".')


@dataclass(frozen=True)
class Keys:
    readable: list[ApiKey]
    unreadable: dict[str, str]  # id -> why


def issue_key(stack: Stack, owner: str) -> tuple[ApiKey, str]:
    """The record, and the key itself, which is stored nowhere."""
    check_owner_name(owner)
    record, text = ApiKey.issue(owner, stack.now())
    return stack.registry.create(record), text


def all_keys(stack: Stack) -> Keys:
    unreadable: dict[str, str] = {}
    keys = stack.registry.partition(ApiKey, ApiKey.PARTITION, lambda key, why: unreadable.update({key.sk: str(why)}))
    return Keys(sorted(keys, key=lambda key: (key.owner, key.created_at)), unreadable)


def revoke_key(stack: Stack, id_or_key: str) -> tuple[str, ApiKey | None]:
    """Returns its id, and its record where that could be read."""
    key_id, keys = ApiKey.id_in(id_or_key) or id_or_key, all_keys(stack)
    key = next((key for key in keys.readable if key.id == key_id), None)
    if key is None and key_id not in keys.unreadable:
        raise UnknownKey
    stack.registry.delete(ApiKey.at(key_id))
    return key_id, key
