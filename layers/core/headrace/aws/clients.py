"""AWS clients, set up for a service that has to keep its leases."""

import os
import random
import threading
import time
from collections.abc import Iterator
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from headrace.aws.plain_json import use_plain_json


class Busy(Exception):
    """AWS kept turning part of a request away. Asking again later may work."""


AWS_ERRORS = (BotoCoreError, ClientError, Busy)

_DEFAULTS = Config(
    retries={"mode": "standard", "total_max_attempts": 5},
    connect_timeout=3,
    read_timeout=20,
    max_pool_connections=32,
    tcp_keepalive=True,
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
_creating = threading.Lock()  # clients are thread-safe, but making them is not


def users_session() -> boto3.Session:
    """With the credentials and region of whoever runs the command. Unlike AWS's other tools, boto3 skips AWS_REGION."""
    return boto3.Session(region_name=os.environ.get("AWS_DEFAULT_REGION") or os.environ.get("AWS_REGION") or None)


def client(session: boto3.Session, service: Any) -> Any:
    with _creating:
        made = session.client(service, config=_CONFIGS.get(service, _DEFAULTS))
    if service == "dynamodb":
        use_plain_json(made)
    return made


def code_of(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


def tries(what: str, times: int) -> Iterator[None]:
    """Yield once for each try, with a growing pause in between. A caller that uses them all up gets `Busy`."""
    for attempt in range(times):
        if attempt:
            time.sleep(random.uniform(0, min(0.01 * 2**attempt, 0.5)))
        yield
    raise Busy(f"AWS is too busy to {what}.")
