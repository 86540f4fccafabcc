"""CSV and TSV, read as people save them. Every cell is text."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from headrace_client.errors import UsageError
from headrace_client.parts import Part
from headrace_client.tables.cells import Chunk, is_blank
from headrace_client.tables.grids import HEADER_ROWS, Header, Row, chunks_below, find_header
from headrace_client.tables.reading import MAX_CELL, MAX_LINE, Reading, lines_of
from headrace_client.text import counted

SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
_QUOTING = 'Put a cell that holds a separator, a line break or a quote in quotes, and write its own quotes as "".'


def read_delimited(part: Part, reading: Reading) -> Iterator[Chunk]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))  # the module has only this one, for all its users
    with closing(lines_of(part, reading.encoding)) as lines:
        top = _top(lines)
        if top and "\0" in top[0]:
            raise UsageError(
                f"{part.name} is not {reading.encoding} text. Save it as UTF-8, or give --encoding utf-16."
            )
        header, dialect = _layout(top, reading)
        header.check(part.name)
        reader = csv.reader(chain(top, lines), **dialect)
        for _ in islice(reader, header.index + 1):
            pass
        if header.index:
            reading.say(f"{part.name}: the header is on line {reader.line_num:,}; what is above it is left out.")
        below = csv.reader(chain(top[reader.line_num :], lines), **dialect, strict=True)
        for chunk in chunks_below(header, _rows(below, len(header.names), part.name, reader.line_num), reading):
            yield replace(chunk, schema=pa.schema([(name, pa.string()) for name in chunk.columns]))


def _top(lines: Iterable[str]) -> list[str]:
    top, size = [], 0
    for line in lines:
        top.append(line)
        size += len(line)
        if len(top) == HEADER_ROWS or size > MAX_LINE:
            break
    return top


def _layout(top: list[str], reading: Reading) -> tuple[Header, dict[str, Any]]:
    """The separator is the one that makes the best header."""
    declared = re.fullmatch(r'"?sep=([^"\r\n])"?[,;\t]*\s*', top[0], re.IGNORECASE) if top else None

    def header_by(**dialect: Any) -> Header:
        rows: list[Row] = []
        with suppress(csv.Error):  # the strict reading will name it
            rows.extend(csv.reader(top, **dialect))
        return find_header([[], *rows[1:]] if declared else rows, reading.wanted)

    headers = {separator: header_by(delimiter=separator) for separator in (declared[1] if declared else SEPARATORS)}
    separator = max(headers, key=lambda it: (headers[it].likeness, -headers[it].index, len(headers[it].names)))
    names = headers[separator].names
    if len(names) == 1 and not declared:
        # Where the separator is a semicolon, Excel leaves a comma unquoted, and a single column shows neither.
        return headers[separator], {"delimiter": _NO_SEPARATOR}
    spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
    dialect = {"delimiter": separator, "skipinitialspace": spaced}
    return header_by(**dialect), dialect


def _rows(reader: Any, width: int, name: str, above: int) -> Iterator[Row]:
    line = above + 1  # where the next row begins
    try:
        for row in reader:
            if len(row) != width and not all(map(is_blank, row)):
                fix = _QUOTING if len(row) > width else f"Add the missing cells, or remove the line. {_QUOTING}"
                raise UsageError(f"{name} line {line:,} has {counted(len(row), 'cell')}, but the header {width}. {fix}")
            yield row
            line = above + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            cause = f"a cell is over {MAX_CELL:,} characters. Shorten it, or close its quote."
        else:
            cause = f"a cell begins with a quote, and does not end with one. {_QUOTING}"
        raise UsageError(f"{name} line {line:,}: {cause}") from error
