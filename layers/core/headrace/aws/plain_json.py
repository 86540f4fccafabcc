"""Spares DynamoDB's bulk calls botocore's walk over each attribute, which is much of what a result row costs.

Their parameters and items already have the shape that goes over the wire. The one difference: a query gives a binary
value as base64.
"""

from typing import Any

import msgspec

Fields = dict[str, Any]


def use_plain_json(dynamodb: Any) -> None:
    events = dynamodb.meta.events
    events.register("before-parameter-build.dynamodb.BatchWriteItem", _set_aside)
    events.register("before-call.dynamodb.BatchWriteItem", _put_back)
    events.register("before-parse.dynamodb.Query", _parse)


def _set_aside(params: Fields, context: Fields, **_: object) -> None:
    context["plain_json"] = msgspec.json.encode(params)
    params["RequestItems"] = {table: [] for table in params["RequestItems"]}


def _put_back(params: Fields, context: Fields, **_: object) -> None:
    params["body"] = context["plain_json"]


def _parse(response_dict: Fields, customized_response_dict: Fields, **_: object) -> None:
    if response_dict["status_code"] == 200:
        customized_response_dict |= msgspec.json.decode(response_dict["body"])
        response_dict["body"] = b"{}"
