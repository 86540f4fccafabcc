"""A table in the caller's memory. It comes back as the same kind, and its own columns are never converted."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from headrace_client.errors import UsageError
from headrace_client.tables.cells import CHUNK_ROWS, Chunk, Column
from headrace_client.tables.columns import refuse_repeats


class Frame:
    skipped = 0

    def __init__(self, frame: Any, names: Sequence[object]) -> None:
        self._frame, self.names, self.rows = frame, list(map(str, names)), len(frame)
        refuse_repeats(self.names, "the table")

    def chunks(self) -> Iterator[Chunk]:
        return (self._chunk(start, start + CHUNK_ROWS) for start in range(0, self.rows, CHUNK_ROWS))

    def extended(self, rows: Sequence[int] | None, added: pa.Table) -> Any:
        """These rows of it, or all, with more columns."""
        raise NotImplementedError

    def _chunk(self, start: int, end: int) -> Chunk:
        raise NotImplementedError


class _Records(Frame):
    def extended(self, rows: Sequence[int] | None, added: pa.Table) -> Any:
        own = self._frame if rows is None else [self._frame[row] for row in rows]
        return [{**record, **more} for record, more in zip(own, added.to_pylist(), strict=True)]

    def _chunk(self, start: int, end: int) -> Chunk:
        return Chunk.of_records(self._frame[start:end])


class _Arrow(Frame):
    def extended(self, rows: Sequence[int] | None, added: pa.Table) -> Any:
        table = self._frame if rows is None else self._frame.take(pa.array(rows, pa.int64()))
        for field, column in zip(added.schema, added.columns, strict=True):
            table = table.append_column(field, column.combine_chunks() if isinstance(table, pa.RecordBatch) else column)
        return table

    def _chunk(self, start: int, end: int) -> Chunk:
        return Chunk.of_batch(self._frame[start:end])


class _Polars(Frame):
    def extended(self, rows: Sequence[int] | None, added: pa.Table) -> Any:
        return (self._frame if rows is None else self._frame[list(rows)]).hstack(sys.modules["polars"].DataFrame(added))

    def _chunk(self, start: int, end: int) -> Chunk:
        return Chunk.of_batch(self._frame[start:end].to_arrow())


class _Pandas(Frame):
    def extended(self, rows: Sequence[int] | None, added: pa.Table) -> Any:
        frame = (self._frame if rows is None else self._frame.iloc[list(rows)]).copy(deep=False)
        for name, series in added.to_pandas(types_mapper=self._keeping_nulls).items():
            frame[name] = series.array  # by position, whatever the index holds
        return frame

    def _chunk(self, start: int, end: int) -> Chunk:
        rows = self._frame.iloc[start:end]
        return Chunk(len(rows), {str(name): self._column(series) for name, series in rows.items()})

    @staticmethod
    def _column(series: Any) -> Column:
        if series.dtype != object:
            try:
                return pa.array(series)
            except pa.ArrowException:
                series = series.astype(object)
        cells = series.where(series.notna(), None)
        return [cell.tolist() if isinstance(cell, np.ndarray | np.generic) else cell for cell in cells]

    @staticmethod
    def _keeping_nulls(kind: pa.DataType) -> Any:
        """With NumPy's types, one null would make floats of a column's integers."""
        pandas = sys.modules["pandas"]
        if pa.types.is_nested(kind) and kind != pa.list_(pa.float32()):
            return pandas.ArrowDtype(kind)
        return {pa.int64(): pandas.Int64Dtype(), pa.bool_(): pandas.BooleanDtype()}.get(kind)


def frame_of(table: Any) -> Frame:
    if isinstance(table, pa.Table | pa.RecordBatch):
        return _Arrow(table, table.schema.names)
    for library, kind in (("pandas", _Pandas), ("polars", _Polars)):
        if library in sys.modules and isinstance(table, sys.modules[library].DataFrame):
            return kind(table, list(table.columns))
    if isinstance(table, Sequence) and all(isinstance(row, Mapping) for row in table):
        return _Records(table, list(dict.fromkeys(name for row in table for name in row)))
    raise UsageError(
        f"this {type(table).__name__} is not a table. Give a path, a pandas, Polars or Arrow table, or a list of dicts."
    )
