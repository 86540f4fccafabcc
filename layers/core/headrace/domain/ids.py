"""Ids of batches, files and uploads."""

import hashlib
import re
import secrets


def fresh_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def derived_id(prefix: str, *sources: str) -> str:
    """The same id for the same sources, so that doing a thing twice makes one object."""
    return prefix + hashlib.sha256(repr(sources).encode()).hexdigest()[:24]


def is_id(prefix: str, text: str) -> bool:
    return re.fullmatch(rf"{prefix}[0-9a-f]{{24}}", text) is not None
