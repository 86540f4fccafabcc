"""Spares moto and botocore the work that they repeat for every call. No reply changes.

This reaches into private names, as the emulator's repairs do. The versions are pinned.
"""

from functools import cache
from typing import Any

from botocore import auth, session
from botocore.useragent import UserAgentString
from moto import backend_index
from moto.core import responses
from moto.core.base_backend import BaseBackend
from moto.core.serialize import BaseJSONSerializer


def trim(*services: str) -> None:
    """`services` are those that are called the most."""
    backend_index.backend_url_patterns.sort(key=lambda entry: entry[0] not in services)
    responses.method_names_from_class = cache(responses.method_names_from_class)
    UserAgentString.to_string = lambda _: "tests"
    auth.AUTH_TYPE_MAPS.update(v4=auth.SigV4Auth, s3v4=auth.S3SigV4Auth)  # awscrt's signers are slower
    session.create_loader = cache(session.create_loader)  # or each new session reads its data files again
    _remember_urls()
    _pass_plain_attributes_on()


def _remember_urls() -> None:
    find, known = BaseBackend.urls.fget, {}

    def urls(backend: BaseBackend) -> Any:
        if type(backend) not in known:
            known[type(backend)] = find(backend)
        return known[type(backend)]

    BaseBackend.urls = property(urls)


def _pass_plain_attributes_on() -> None:
    """Each attribute of each item would be searched for all ten of DynamoDB's types, under several spellings."""
    search = BaseJSONSerializer._serialize_type_structure

    def serialize(serializer: Any, reply: Any, value: Any, shape: Any, key: str) -> None:
        if shape.name == "AttributeValue" and isinstance(value, dict) and list(value) in (["S"], ["N"]):
            reply[key] = value
        else:
            search(serializer, reply, value, shape, key)

    BaseJSONSerializer._serialize_type_structure = serialize
