"""The output file, in the format that its name's ending says. It gets that name only when it is whole."""

import csv
import io
import math
import re
import secrets
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import repeat
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell

from headrace.domain.faults import quoted
from headrace.domain.results import as_line
from headrace.domain.spreadsheets import as_csv_text
from headrace_client.errors import HeadraceError, UsageError
from headrace_client.parts import Place, is_in_s3
from headrace_client.results import prepare
from headrace_client.tables.cells import Chunk, Table, as_text, to_json
from headrace_client.tables.parquet import arrow_schema, write_parquet
from headrace_client.tables.workbooks import SHEET_ROWS

ENDINGS = (".parquet", ".csv", ".tsv", ".xlsx", ".jsonl")
SHEET_CELL = 32_767  # characters
SHEET_COLUMNS = 16_384

_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


class Output:
    def __init__(self, place: Place, source: Path | None, *, vectors: bool, escape: bool) -> None:
        """Finds out now, not after hours of work, that it cannot be written."""
        self.path, self._escape = Path(place), escape
        self._ending, endings = self.path.suffix.lower(), (*ENDINGS, ".npy") if vectors else ENDINGS
        if is_in_s3(place):
            raise UsageError(f"the output {place} must be on this machine. Write it here, then use aws s3 cp.")
        if self._ending not in endings or self.path.is_dir():
            raise UsageError(f"the output {place} must be a file whose name ends in one of {', '.join(endings)}.")
        if source and source.exists():
            if self.path.exists() and self.path.samefile(source):
                raise UsageError(f"the output {place} is the input, which is never replaced. Give another -o.")
            if source.resolve() in self.path.resolve().parents:
                raise UsageError(f"the output {place} would become a part of the input {source}. Give another -o.")
        prepare(self.path.parent)

    def check(self, table: Table, rows: int) -> None:
        """Whether the format can hold the table."""
        if self._ending != ".xlsx":
            return
        if rows >= SHEET_ROWS or len(table.names) >= SHEET_COLUMNS:
            raise UsageError(
                f"a sheet holds {SHEET_ROWS - 1:,} rows of {SHEET_COLUMNS:,} columns, which is too few. "
                "Give -o a .csv or .parquet file."
            )
        for number, row in enumerate(_rows(table.names, table.chunks()), 1):
            for name, value in zip(table.names, row, strict=True):
                _sheet_value(value, name, number)

    def write(self, table: Table, added: pa.Schema, chunks: Iterable[Chunk]) -> None:
        names = table.names + added.names
        draft = self.path.with_name(f".headrace-{secrets.token_hex(4)}.partial")
        try:
            with draft.open("wb") as file:
                match self._ending:
                    case ".parquet":
                        write_parquet(file, arrow_schema(table, added), chunks)
                    case ".jsonl":
                        file.writelines(
                            as_line(to_json(dict(zip(names, row, strict=True)))) for row in _rows(names, chunks)
                        )
                    case ".xlsx":
                        _write_workbook(file, names, chunks)
                    case ".npy":
                        _write_matrix(file, table.rows, (chunk.columns[added.names[0]] for chunk in chunks))
                    case _:
                        self._write_delimited(file, names, chunks)
            draft.replace(self.path)
        except OSError as error:
            raise HeadraceError(
                f"cannot write {self.path}: {error.strerror or error}. The answers are kept, so mend that or give "
                "another -o, and run this again."
            ) from error
        finally:
            draft.unlink(missing_ok=True)

    def _write_delimited(self, file: BinaryIO, names: list[str], chunks: Iterable[Chunk]) -> None:
        def cell(value: object) -> str:
            return as_csv_text(value) if self._escape and isinstance(value, str) else as_text(value)

        with io.TextIOWrapper(file, "utf-8-sig", newline="") as text:  # without the BOM, Excel garbles accents
            writer = csv.writer(text, delimiter="\t" if self._ending == ".tsv" else ",")
            writer.writerow(map(cell, names))
            writer.writerows(map(cell, row) for row in _rows(names, chunks))


def _rows(names: list[str], chunks: Iterable[Chunk]) -> Iterator[tuple[Any, ...]]:
    for chunk in chunks:
        # A few at a time, since a vector is eight times as large in Python's floats.
        wide = any(not isinstance(it, list) and pa.types.is_nested(it.type) for it in chunk.columns.values())
        pieces = (chunk.take(range(n, min(n + 100, chunk.rows))) for n in range(0, chunk.rows, 100))
        for piece in pieces if wide else [chunk]:
            yield from zip(*map(piece.values, names), strict=True)


def _write_workbook(file: BinaryIO, names: list[str], chunks: Iterable[Chunk]) -> None:
    book = Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.freeze_panes = "A2"

    def cell(value: object, name: str, number: int) -> object:
        if not isinstance(value := _sheet_value(value, name, number), str):
            return value
        text = WriteOnlyCell(sheet, value)
        text.data_type = "s"  # never a formula
        return text

    try:
        sheet.append(list(map(cell, names, names, repeat(0))))
        for number, row in enumerate(_rows(names, chunks), 1):
            sheet.append(list(map(cell, row, names, repeat(number))))
    finally:
        book.save(file)  # which is also what removes its temporary file


def _sheet_value(value: object, name: str, number: int) -> object:
    """The value itself where a sheet can hold it as it is, and else as text."""
    match value:
        case None | bool() | timedelta():
            return value
        case float() if math.isfinite(value):
            return value
        case int() | Decimal() if len(Decimal(value).as_tuple().digits) <= 15:  # Excel rounds the rest away
            return value
        case datetime() | time() if value.tzinfo:
            pass
        case date() if value.year >= 1900:
            return value
        case time():
            return value
    text = _NOT_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", as_text(value))
    if len(text) > SHEET_CELL:
        raise UsageError(
            f"row {number:,}, column {quoted(name)} is over the {SHEET_CELL:,} characters of a sheet's cell. "
            "Give -o a .csv or .parquet file; no answer is asked for twice."
        )
    return text


def _write_matrix(file: BinaryIO, rows: int, columns: Iterable[Any]) -> None:
    """A failed row is NaN, so that rows still line up."""
    width, owed = None, 0  # rows that failed before any vector showed the width
    for column in columns:
        answered = column.is_valid().to_numpy(zero_copy_only=False)
        if width is None and not answered.any():
            owed += len(column)
            continue
        lengths = set(column.drop_null().value_lengths().to_pylist())
        if width is None:
            width = max(lengths)
            _write_matrix_header(file, rows, width)
            file.writelines(repeat(np.full(width, np.nan, "<f4").tobytes(), owed))
        if lengths - {width}:
            raise HeadraceError("the vectors differ in length, as from two models under one name. Give --fresh.")
        block = np.full((len(column), width), np.nan, "<f4")
        block[answered] = column.flatten().to_numpy().reshape(-1, width)
        file.write(block.tobytes())
    if width is None:
        _write_matrix_header(file, rows, 0)


def _write_matrix_header(file: BinaryIO, rows: int, width: int) -> None:
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (rows, width)})
