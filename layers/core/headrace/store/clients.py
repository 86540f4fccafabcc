"""AWS clients, set up for a service that has to keep its leases."""

import os
import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypedDict

import boto3
import msgspec
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError
from botocore.exceptions import ConnectionError as NoConnection


class Busy(Exception):
    """AWS kept turning part of a request away. Asking again later may work."""


AWS_ERRORS = (BotoCoreError, ClientError, Busy)

_DEFAULTS = Config(
    retries={"mode": "standard", "total_max_attempts": 5},
    connect_timeout=3,
    read_timeout=20,
    max_pool_connections=64,
    tcp_keepalive=True,
    user_agent="headrace",  # botocore builds its own anew for each call, with a quarter of the call's CPU
)
_CONFIGS = {
    # A hung call must not eat a lease. Validation would double the CPU that a row costs.
    "dynamodb": _DEFAULTS.merge(Config(read_timeout=4, parameter_validation=False)),
    # A part with a checksum needs an upload that was begun with one, which presigned parts cannot keep to.
    # With the default style a presigned URL names S3's global host, which redirects while a bucket is new.
    "s3": _DEFAULTS.merge(
        Config(signature_version="s3v4", request_checksum_calculation="when_required", s3={"addressing_style": "path"})
    ),
}
# For work that nobody waits on by the second. Adaptive mode sends more slowly after each throttle.
_PATIENT = Config(retries={"mode": "adaptive", "total_max_attempts": 10})
_THROTTLED = ("Throttl", "ThroughputExceeded", "LimitExceeded", "SlowDown", "TooManyRequests", "RequestTimeout")
_creating = threading.Lock()  # clients are thread-safe, but making them is not


def users_session() -> boto3.Session:
    """With the credentials and region of whoever runs the command. Unlike AWS's other tools, boto3 skips AWS_REGION."""
    return boto3.Session(region_name=os.environ.get("AWS_DEFAULT_REGION") or os.environ.get("AWS_REGION") or None)


def client(session: boto3.Session, service: Any, *, patient: bool = False) -> Any:
    config = _CONFIGS.get(service, _DEFAULTS)
    with _creating:
        made = session.client(service, config=config.merge(_PATIENT) if patient else config)
    made.meta.events.register("before-parse.dynamodb.Query", _parse_page)
    return made


class _Value(TypedDict, total=False):
    """Of the three types that Headrace stores."""

    S: str
    N: str
    B: bytes


class _Page(TypedDict, total=False):
    Items: list[dict[str, _Value]]
    LastEvaluatedKey: dict[str, _Value]


def _parse_page(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object) -> None:
    """botocore's own parser would take a third of the CPU that reading results needs."""
    if response_dict["status_code"] == 200:
        with suppress(msgspec.DecodeError):  # a damaged reply is botocore's to deal with
            customized_response_dict.update(msgspec.json.decode(response_dict["body"], type=_Page))
            response_dict["body"] = b"{}"


def code_of(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


@contextmanager
def ignoring(*codes: str) -> Iterator[None]:
    """Like `suppress`, for the errors of AWS that have these codes."""
    try:
        yield
    except ClientError as error:
        if code_of(error) not in codes:
            raise


def is_passing(error: Exception) -> bool:
    """Whether AWS throttled a call, failed it or did not answer, so that the same call may work later."""
    if isinstance(error, ClientError):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        return status >= 500 or any(sign in code_of(error) for sign in _THROTTLED)
    return isinstance(error, Busy | HTTPClientError | NoConnection)


def tries(what: str, times: int) -> Iterator[None]:
    """Yield once for each try, with a growing pause in between. A caller that uses them all up gets `Busy`."""
    for attempt in range(times):
        if attempt:
            time.sleep(random.uniform(0, min(0.01 * 2**attempt, 0.5)))
        yield
    raise Busy(f"AWS is too busy to {what}.")
