"""Records in DynamoDB. Every read is strongly consistent, and every change is a compare-and-swap."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import msgspec
from botocore.exceptions import ClientError

from headrace.aws.clients import code_of, tries
from headrace.domain.records import FORMAT, Key, R, Record, UnknownFormat

if TYPE_CHECKING:
    from mypy_boto3_dynamodb import DynamoDBClient

Item = Mapping[str, Any]


class Missing(LookupError):
    def __init__(self, key: Key[Any]) -> None:
        super().__init__(f"There is no record {key.pk} {key.sk}.")


def query(client: "DynamoDBClient", **request: Any) -> Iterator[list[dict[str, Any]]]:
    """A query's pages. One may be empty with more to come."""
    while True:
        page = client.query(**request)
        yield page["Items"]
        if "LastEvaluatedKey" not in page:
            return
        request["ExclusiveStartKey"] = page["LastEvaluatedKey"]


class Table:
    def __init__(self, client: "DynamoDBClient", name: str) -> None:
        self._client, self._name = client, name

    def get(self, key: Key[R]) -> R | None:
        item = self._item(key)
        return _decode(key.kind, item) if item else None

    def need(self, key: Key[R]) -> R:
        record = self.get(key)
        if record is None:
            raise Missing(key)
        return record

    def get_many(self, keys: Iterable[Key[R]]) -> list[R]:
        """The records that exist, in the order of their keys."""
        wanted = list(dict.fromkeys(keys))
        found: dict[tuple[str, str], Item] = {}
        for start in range(0, len(wanted), 100):
            request: Any = {
                self._name: {"Keys": [_key(k) for k in wanted[start : start + 100]], "ConsistentRead": True}
            }
            for _ in tries("read records", 12):
                reply = self._client.batch_get_item(RequestItems=request)
                found |= {(item["pk"]["S"], item["sk"]["S"]): item for item in reply["Responses"].get(self._name, [])}
                if not (request := reply.get("UnprocessedKeys")):
                    break
        return [_decode(key.kind, found[key.pk, key.sk]) for key in wanted if (key.pk, key.sk) in found]

    def partition(self, kind: type[R], pk: str) -> list[R]:
        pages = query(
            self._client,
            TableName=self._name,
            KeyConditionExpression="pk = :pk",
            ExpressionAttributeValues={":pk": {"S": pk}},
            ConsistentRead=True,
        )
        return [_decode(kind, item) for page in pages for item in page]

    def listed(self, kind: type[R], name: str, *, past: str | None, newest_first: bool, page: int) -> Iterator[R]:
        """A listing's records beyond the rank `past`. The index may lag; the records themselves do not."""
        condition, names, values = "#listing = :name", {"#listing": "listing"}, {":name": {"S": name}}
        if past:
            condition += f" AND #rank {'<' if newest_first else '>'} :past"
            names["#rank"], values[":past"] = "rank", {"S": past}
        for items in query(
            self._client,
            TableName=self._name,
            IndexName="listings",
            KeyConditionExpression=condition,
            ExpressionAttributeNames=names,
            ExpressionAttributeValues=values,
            ScanIndexForward=not newest_first,
            Limit=page,
        ):
            yield from self.get_many(Key(kind, item["pk"]["S"], item["sk"]["S"]) for item in items)

    def create(self, record: R) -> R:
        """Store a new record. If its key is taken, return the one that is there."""
        return record if self._swap(record, _encode(record), None) else self.need(record.key)

    def change(self, key: Key[R], transition: Callable[[R], object]) -> R:
        """Apply a transition to the latest record, as often as it takes to win, and return the result."""
        return self._change(key, None, transition)

    def upsert(self, blank: R, transition: Callable[[R], object]) -> R:
        """Like `change`, starting from `blank` if there is no record yet."""
        return self._change(blank.key, blank, transition)

    def delete(self, key: Key[Any]) -> None:
        self._client.delete_item(TableName=self._name, Key=_key(key))

    def _change(self, key: Key[R], blank: R | None, transition: Callable[[R], object]) -> R:
        for _ in tries(f"change {key.pk}", 20):
            item = self._item(key)
            if item:
                record = _decode(key.kind, item)
            elif blank:
                record = msgspec.json.decode(_encode(blank), type=key.kind)
            else:
                raise Missing(key)
            transition(record)
            data = _encode(record)
            if (item and data == item["data"]["S"]) or self._swap(record, data, item["version"]["S"] if item else None):
                break
        return record

    def _item(self, key: Key[Any]) -> Item | None:
        return self._client.get_item(TableName=self._name, Key=_key(key), ConsistentRead=True).get("Item")

    def _swap(self, record: Record, data: str, version: str | None) -> bool:
        mine = {"S": secrets.token_hex(8)}
        item = _key(record.key) | {"format": {"N": str(FORMAT)}, "version": mine, "data": {"S": data}}
        if record.ttl:
            item["ttl"] = {"N": str(record.ttl)}
        if listing := record.listing:
            item |= {"listing": {"S": listing.name}, "rank": {"S": listing.rank}}
        # botocore resends a write whose reply was lost, and that must not lose to its own first attempt.
        unchanged = "#version = :read" if version else "attribute_not_exists(#version)"
        try:
            self._client.put_item(
                TableName=self._name,
                Item=item,
                ConditionExpression=f"{unchanged} OR #version = :mine",
                ExpressionAttributeNames={"#version": "version"},
                ExpressionAttributeValues={":mine": mine} | ({":read": {"S": version}} if version else {}),
            )
        except ClientError as error:
            if code_of(error) == "ConditionalCheckFailedException":
                return False
            raise
        return True


def check_format(item: Item) -> None:
    if (found := int(item["format"]["N"])) != FORMAT:
        raise UnknownFormat(f"Record {item['pk']['S']}", found)


def _key(key: Key[Any]) -> dict[str, Any]:
    return {"pk": {"S": key.pk}, "sk": {"S": key.sk}}


def _encode(record: Record) -> str:
    return msgspec.json.encode(record).decode()


def _decode(kind: type[R], item: Item) -> R:
    check_format(item)
    return msgspec.json.decode(item["data"]["S"], type=kind)
