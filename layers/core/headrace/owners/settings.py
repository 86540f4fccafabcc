"""Listing owners, and changing their settings."""

import base64
import secrets
from collections import Counter
from dataclasses import dataclass
from typing import Any, TypedDict
from urllib.parse import urlsplit

from headrace.aws.reads import all_rosters, limits_of, owner_of
from headrace.aws.stack import Stack
from headrace.domain.errors import InvalidValue
from headrace.domain.faults import quoted
from headrace.domain.owners import Owner, OwnerLimits, check_owner_name, is_owner_name
from headrace.domain.records import Key, R, UnreadableRecord
from headrace.domain.registrations import UnknownModel
from headrace.owners.keys import all_keys


class Changes(TypedDict, total=False):
    """A setting that is left out stays as it is, and None removes it."""

    requests_per_minute: int | None
    webhook_url: str | None
    models: list[str] | None
    monthly_tokens: int | None
    weight: int


@dataclass(frozen=True)
class Settings:
    owner: Owner
    limits: OwnerLimits


@dataclass(frozen=True)
class OwnerEntry:
    settings: Settings
    keys: int
    problem: str | None  # why its settings cannot be read


def all_owners(stack: Stack) -> list[OwnerEntry]:
    """Whoever has a key or a setting, or has had a batch."""
    problems: dict[str, str] = {}

    def note(key: Key[Any], error: UnreadableRecord) -> None:
        problems[key.sk] = str(error)

    owners = {each.name: each for each in stack.registry.partition(Owner, Owner.PARTITION, note)}
    limits = {each.name: each for each in stack.registry.partition(OwnerLimits, OwnerLimits.PARTITION, note)}
    keys = Counter(key.owner for key in all_keys(stack).readable if key.owner)
    names = {*keys, *owners, *limits, *problems, *(roster.owner for roster in all_rosters(stack))}
    return [
        OwnerEntry(Settings(owners.get(it, Owner(it)), limits.get(it, OwnerLimits(it))), keys[it], problems.get(it))
        for it in sorted(filter(is_owner_name, names))
    ]


def check_changes(name: str, changes: Changes) -> None:
    check_owner_name(name)
    if (url := changes.get("webhook_url")) is not None and not _is_webhook(url):
        raise InvalidValue(f"{quoted(url)} cannot be a webhook. Give an http:// or https:// address.")


def set_owner(stack: Stack, name: str, changes: Changes, *, rotate_secret: bool = False) -> tuple[Settings, str | None]:
    """Returns all of the owner's settings and, where there is a webhook, its secret."""
    check_changes(name, changes)
    if models := changes.get("models"):
        known = [entry.name for entry in stack.models.entries()]
        if unknown := [model for model in models if model not in known]:
            raise UnknownModel(unknown[0], known)
    owner, limits, secret = owner_of(stack, name), limits_of(stack, name), None
    if changes.get("webhook_url", owner.webhook_url):
        # The secret comes first, so that there is never a webhook without one.
        secret = None if rotate_secret else stack.webhook_secrets.get(name)
        secret = secret or f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
        stack.webhook_secrets.put(name, secret)
    elif rotate_secret:
        raise InvalidValue(f"{quoted(name)} has no webhook, so no secret to rotate. Give --webhook-url.")
    settings = Settings(_change(stack, owner, changes), _change(stack, limits, changes))
    if "webhook_url" in changes and not settings.owner.webhook_url:
        stack.webhook_secrets.delete(name)
    return settings, secret


def _change(stack: Stack, record: R, changes: Changes) -> R:
    its_own = {name: value for name, value in changes.items() if hasattr(record, name)}
    return stack.registry.upsert(record, lambda latest: vars(latest).update(its_own)) if its_own else record


def _is_webhook(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_host = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_host and url.isascii() and url.isprintable() and " " not in url
