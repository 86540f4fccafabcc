"""Listing owners, and changing their settings."""

import base64
import secrets
from collections import Counter
from dataclasses import dataclass
from typing import TypedDict
from urllib.parse import urlsplit

from headrace.aws.reads import owner_of
from headrace.aws.stack import Stack
from headrace.domain.errors import InvalidValue
from headrace.domain.faults import quoted
from headrace.domain.owners import Owner, check_owner_name
from headrace.owners.keys import all_keys


class Changes(TypedDict, total=False):
    """A setting that is left out stays as it is, and None removes it."""

    requests_per_minute: int | None
    webhook_url: str | None


@dataclass(frozen=True)
class OwnerEntry:
    owner: Owner
    keys: int
    problem: str | None  # why its settings cannot be read


def all_owners(stack: Stack) -> list[OwnerEntry]:
    problems: dict[str, str] = {}
    stored = stack.registry.partition(Owner, Owner.PARTITION, lambda key, why: problems.update({key.sk: str(why)}))
    owners, keys = {owner.name: owner for owner in stored}, Counter(key.owner for key in all_keys(stack).readable)
    return [
        OwnerEntry(owners.get(name) or Owner(name), keys[name], problems.get(name))
        for name in sorted({*keys, *owners, *problems})
    ]


def check_changes(name: str, changes: Changes) -> None:
    check_owner_name(name)
    if (url := changes.get("webhook_url")) is not None and not _is_webhook(url):
        raise InvalidValue(f"{quoted(url)} cannot be a webhook. Give an http:// or https:// address.")


def set_owner(stack: Stack, name: str, changes: Changes, *, rotate_secret: bool = False) -> tuple[Owner, str | None]:
    """Returns the owner and, where there is a webhook, its secret."""
    check_changes(name, changes)
    before, secret = owner_of(stack, name), None
    if changes.get("webhook_url", before.webhook_url):
        # The secret comes first, so that there is never a webhook without one.
        secret = None if rotate_secret else stack.webhook_secrets.get(name)
        secret = secret or f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
        stack.webhook_secrets.put(name, secret)
    elif rotate_secret:
        raise InvalidValue(f"{quoted(name)} has no webhook, so no secret to rotate. Give --webhook-url.")
    owner = stack.registry.upsert(before, lambda owner: vars(owner).update(changes)) if changes else before
    if "webhook_url" in changes and not owner.webhook_url:
        stack.webhook_secrets.delete(name)
    return owner, secret


def _is_webhook(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_host = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_host and url.isascii() and url.isprintable() and " " not in url
