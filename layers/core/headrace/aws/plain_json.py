"""Spares a DynamoDB query botocore's walk over each attribute, which is much of what reading result rows costs.

Items already have the shape that comes over the wire. The one difference: a binary value stays in base64.
"""

from typing import Any

import msgspec


def use_plain_json(dynamodb: Any) -> None:
    dynamodb.meta.events.register("before-parse.dynamodb.Query", _parse)


def _parse(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object) -> None:
    if response_dict["status_code"] == 200:
        customized_response_dict |= msgspec.json.decode(response_dict["body"])
        response_dict["body"] = b"{}"
