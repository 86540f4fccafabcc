"""Rows in memory, some thousands at a time, and what a cell is as text."""

import base64
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, time
from typing import Any, Protocol, TypeAlias

import msgspec
import pyarrow as pa

CHUNK_ROWS = 2000
CHUNK_BYTES = 8 << 20

# Arrow's where the source declares a type, and else a list, in which each cell keeps its own.
Column: TypeAlias = list[Any] | pa.Array | pa.ChunkedArray

to_json = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode


@dataclass(frozen=True)
class Chunk:
    rows: int
    columns: dict[str, Column]
    schema: pa.Schema | None = None  # of those columns whose type the source declares

    @classmethod
    def of_batch(cls, batch: pa.RecordBatch | pa.Table) -> "Chunk":
        return cls(batch.num_rows, dict(zip(batch.schema.names, batch.columns, strict=True)), batch.schema)

    @classmethod
    def of_records(cls, records: Sequence[Mapping[Any, Any]]) -> "Chunk":
        names = dict.fromkeys(name for record in records for name in record)
        return cls(len(records), {str(name): [record.get(name) for record in records] for name in names})

    def column(self, name: str) -> Column:
        """All null where none of these rows has it."""
        return self.columns[name] if name in self.columns else [None] * self.rows

    def values(self, name: str) -> list[Any]:
        if isinstance(column := self.column(name), list):
            return column
        try:
            return list(column.to_pylist())
        except (ValueError, OverflowError):  # nanoseconds and far years, which Python's times cannot hold
            return list(column.cast(pa.string()).to_pylist())

    def take(self, rows: Sequence[int]) -> "Chunk":
        indices = pa.array(rows, pa.int64())
        columns = {
            name: [column[row] for row in rows] if isinstance(column, list) else column.take(indices)
            for name, column in self.columns.items()
        }
        return Chunk(len(rows), columns, self.schema)


class Table(Protocol):
    """A table that can be read again and again: a copy of a file, or a caller's own frame."""

    names: list[str]
    rows: int
    skipped: int

    def chunks(self) -> Iterator[Chunk]: ...


def grouped(sized: Iterable[tuple[Any, int]], most: int | None = None) -> Iterator[list[Any]]:
    """Rows, each given with its size, in lists that fit a chunk."""
    rows, held = [], 0
    for row, size in sized:
        rows.append(row)
        held += size
        if len(rows) == (most or CHUNK_ROWS) or held >= CHUNK_BYTES:
            yield rows
            rows, held = [], 0
    if rows:
        yield rows


def is_null(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def is_blank(value: object) -> bool:
    return (not value or value.isspace()) if isinstance(value, str) else is_null(value)


def as_text(value: object) -> str:
    match value:
        case str():
            return value
        case None:
            return ""
        case bool() | list() | tuple() | dict():
            return to_json(value).decode()
        case date() | time():
            return value.isoformat()
        case bytes():
            return base64.b64encode(value).decode()
    return str(value)
