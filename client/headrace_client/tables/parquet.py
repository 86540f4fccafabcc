"""Parquet, and the Arrow types of a table that is to be written as such."""

from collections.abc import Iterable, Iterator
from datetime import date, datetime, time
from types import NoneType
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from headrace_client.errors import UsageError
from headrace_client.parts import Part
from headrace_client.tables.cells import CHUNK_BYTES, CHUNK_ROWS, Chunk, Table, as_text
from headrace_client.tables.columns import find_column, refuse_repeats
from headrace_client.tables.reading import Reading

GROUP_BYTES = 32 << 20

_MISFIT = (pa.ArrowException, OverflowError, TypeError, ValueError)
_MOMENT = pa.timestamp("us")  # for dates too, in a column that has times
_KEPT_METADATA = (b"pandas", b"geo")  # Spark's lists the columns, and would hide the new ones


def read_parquet(part: Part, reading: Reading) -> Iterator[Chunk]:
    try:
        with part.path.open("rb") as source, pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False) as file:
            schema, facts = file.schema_arrow, file.metadata
            refuse_repeats(schema.names, part.name)
            for name in () if part.in_folder else reading.wanted:  # a folder's name may hold a column
                find_column(name, schema.names, part.name)
            yield Chunk.of_batch(schema.empty_table())
            size = sum(facts.row_group(group).total_byte_size for group in range(facts.num_row_groups))
            rows = min(CHUNK_ROWS, CHUNK_BYTES * facts.num_rows // (size + 1) + 1)
            yield from map(Chunk.of_batch, file.iter_batches(rows, use_threads=False))
    except pa.ArrowException as error:
        raise UsageError(f"{part.name} cannot be read as Parquet: {str(error).rstrip('.')}. Write it again.") from error


def write_parquet(file: BinaryIO, schema: pa.Schema, chunks: Iterable[Chunk]) -> None:
    with pq.ParquetWriter(file, schema) as writer:
        group, size = [], 0
        for chunk in chunks:
            group.append(to_arrow(chunk, schema))
            size += group[-1].nbytes
            if size >= GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.concat_tables(group))


def to_arrow(chunk: Chunk, schema: pa.Schema) -> pa.Table:
    return pa.Table.from_arrays([_array(chunk, field.name, field.type) for field in schema], schema=schema)


def arrow_schema(table: Table, added: pa.Schema) -> pa.Schema:
    """The table's own types, then `added`. A column whose cells share no type becomes text."""
    seen: dict[str, list[pa.Field]] = {name: [] for name in table.names}
    metadata: dict[bytes, bytes] = {}
    for chunk in table.chunks():
        if chunk.schema is not None:
            metadata |= {key: value for key, value in (chunk.schema.metadata or {}).items() if key in _KEPT_METADATA}
        for name, fields in seen.items():
            if (field := _field(chunk, name)) not in fields:
                fields.append(field)
    own = [_common(table, name, fields) for name, fields in seen.items()]
    return pa.schema([*own, *added], metadata or None)


def _field(chunk: Chunk, name: str) -> pa.Field:
    if chunk.schema is not None and (index := chunk.schema.get_field_index(name)) >= 0:
        return chunk.schema.field(index)
    if not isinstance(column := chunk.column(name), list):
        return pa.field(name, column.type)
    kinds = set(map(type, column)) - {NoneType}
    if kinds == {date, datetime}:
        return pa.field(name, _MOMENT)
    if len(kinds) > 1 and kinds != {int, float}:  # Arrow would make 1.0 of True
        return _text(name)
    try:
        return pa.field(name, pa.array(column).type)
    except _MISFIT:
        return _text(name)


def _common(table: Table, name: str, fields: list[pa.Field]) -> pa.Field:
    if any(each.type == _MOMENT for each in fields):
        fields = [each for each in fields if each.type != pa.date32()]
    try:
        field = pa.unify_schemas([pa.schema([field]) for field in fields], promote_options="permissive").field(0)
        if sum(not pa.types.is_null(each.type) for each in fields) > 1:
            for chunk in table.chunks():
                _array(chunk, name, field.type)  # a large integer does not survive as a float
    except _MISFIT:
        return _text(name)
    return _text(name) if "struct<>" in str(field.type) else field  # Parquet has no struct without fields


def _text(name: str) -> pa.Field:
    return pa.field(name, pa.string())


def _array(chunk: Chunk, name: str, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
    column = chunk.column(name)
    if not isinstance(column, list) and (column.type == kind or kind != pa.string()):
        return column if column.type == kind else column.cast(kind)
    values = chunk.values(name)
    if kind == pa.string() and not set(map(type, values)) <= {str, NoneType}:
        values = [value if value is None or type(value) is str else as_text(value) for value in values]
    elif kind == _MOMENT:
        values = [datetime.combine(value, time()) if type(value) is date else value for value in values]
    return pa.array(values, kind)
