"""What is to be done with each row. There are two kinds: to ask about it, and to embed it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import msgspec
import pyarrow as pa

from headrace_client.errors import UsageError
from headrace_client.tables.cells import Chunk


class RowError(Exception):
    """Why one row has no answer."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")


class Request(NamedTuple):
    text: bytes  # the JSON in which it differs from the task's others
    size: int  # the prompt's characters, by which tokens are estimated


class Kept(NamedTuple):
    """An answer, as the cache holds it."""

    value: bytes
    input_tokens: int
    output_tokens: int


class Task(Protocol):
    endpoint: str
    fields: dict[str, Any]  # of every body
    per_call: int  # how many requests may share a call
    per_row: int  # how many answers a row gets
    wanted: list[str]  # the columns that it reads, as the user spelled them
    adds: pa.Schema

    def bind(self, names: Sequence[str]) -> None:
        """Match it to a table's columns."""

    def requests(self, chunk: Chunk, numbers: Iterable[int]) -> Iterator[Request | RowError]:
        """`per_row` for each row. `numbers` are the rows' own, for messages."""

    def body(self, requests: Sequence[bytes]) -> dict[str, Any]: ...

    def split(self, reply: bytes, sizes: Sequence[int]) -> list[Kept]:
        """A call's reply, as an answer for each of its requests. Raises RowError."""

    def parse(self, value: bytes) -> Any:
        """Raises RowError."""

    def columns(self, parsed: Sequence[Any]) -> list[pa.Array]:
        """The columns of `adds`, null in the rows that are None."""

    def movable_size(self, sample: Sequence[Chunk]) -> int:
        """How many characters of a prompt are shared, but stand after some that vary."""


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Reply(msgspec.Struct):
    usage: _Usage | None = None


_decode = msgspec.json.Decoder(_Reply).decode


def tokens_in(reply: bytes) -> tuple[int, int]:
    """Input and output, and 0 where the server does not say."""
    try:
        usage = _decode(reply).usage or _Usage()
    except msgspec.ValidationError:
        return 0, 0
    return usage.prompt_tokens or 0, usage.completion_tokens or 0


def body_fields(given: Mapping[str, object] | None, reserved: Mapping[str, str]) -> dict[str, Any]:
    for name, instead in {"model": "Use --model.", "stream": "Leave it out.", **reserved}.items():
        if name in (given or {}):
            raise UsageError(f"--set cannot set {name}. {instead}")
    return dict(given or {})
