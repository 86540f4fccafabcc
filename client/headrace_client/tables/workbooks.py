"""Reading xlsx. A cell keeps its type, and a formula gives the value that was last saved with it."""

import warnings
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from datetime import datetime, time
from itertools import islice
from typing import Any, BinaryIO
from zipfile import BadZipFile, ZipFile

from openpyxl import Workbook, load_workbook
from openpyxl.utils.escape import unescape

from headrace.domain.faults import quoted
from headrace_client.errors import UsageError
from headrace_client.parts import Part
from headrace_client.tables.cells import Chunk
from headrace_client.tables.columns import folded, listed
from headrace_client.tables.grids import HEADER_ROWS, Header, Row, chunks_below, find_header
from headrace_client.tables.reading import MAX_CELL, Reading

MAX_UNZIPPED = 512 << 20
SHEET_ROWS = 1 << 20

# openpyxl has no exception of its own for a damaged file. Those of XML parsers are SyntaxErrors.
_DAMAGE = (BadZipFile, zlib.error, EOFError, LookupError, SyntaxError, TypeError, ValueError)


def read_workbook(part: Part, reading: Reading) -> Iterator[Chunk]:
    try:
        with part.path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which are not read
            with closing(_open(file, part.name)) as book:
                title, header = _choose(book, part.name, reading)
                where = f"{part.name}, sheet {quoted(title)}" if len(book.worksheets) > 1 else part.name
                header.check(where)
                if header.index or (where != part.name and not reading.sheet):
                    reading.say(f"{where}: reading the table whose header is in row {header.index + 1}.")
                with closing(_rows(book[title], where)) as rows:
                    yield from chunks_below(header, islice(rows, header.index + 1, None), reading)
    except _DAMAGE as error:
        raise UsageError(
            f"{part.name} cannot be read as a workbook: {str(error).rstrip('.')}. "
            "Save it again as .xlsx, without a password."
        ) from error


def _open(file: BinaryIO, name: str) -> Workbook:
    with ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNZIPPED:
            raise UsageError(f"{name} is over {MAX_UNZIPPED >> 20} MiB when unzipped. Save its sheet as CSV.")
    return load_workbook(file, read_only=True, data_only=True, keep_links=False)


def _choose(book: Workbook, name: str, reading: Reading) -> tuple[str, Header]:
    """The sheet that was named, or else the only one that has the wanted columns."""
    if reading.sheet is None:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    else:
        sheets = [sheet for sheet in book.worksheets if folded(sheet.title) == folded(reading.sheet)]
    if not sheets:
        titles = listed([sheet.title for sheet in book.worksheets])
        raise UsageError(f"{name} has no sheet {quoted(reading.sheet or '')}. Give --sheet one of {titles}.")
    headers = {}
    for sheet in sheets:
        with closing(_rows(sheet, name)) as rows:
            headers[sheet.title] = find_header(list(islice(rows, HEADER_ROWS)), reading.wanted)
    if len(fitting := [title for title, header in headers.items() if header.named and not header.missing]) > 1:
        raise UsageError(f"{name} has the columns in several sheets: {listed(fitting)}. Choose one with --sheet.")
    return max(headers.items(), key=lambda item: (bool(item[1].named), item[1].likeness))


def _rows(sheet: Any, where: str) -> Generator[Row, None, None]:
    sheet.reset_dimensions()  # some programs state them wrongly, and rows would be lost
    for number, cells in enumerate(sheet.iter_rows(), 1):
        row = list(map(_value, cells))
        while row and row[-1] is None:
            row.pop()
        if number > SHEET_ROWS:
            raise UsageError(f"{where} has more than the {SHEET_ROWS:,} rows of a sheet. Save it as CSV.")
        if any(isinstance(cell, str) and len(cell) > MAX_CELL for cell in row):
            raise UsageError(f"{where}, row {number:,}: a cell is over {MAX_CELL:,} characters. Shorten it.")
        yield row


def _value(cell: Any) -> object:
    match cell.value:
        case str(text):
            return unescape(text)
        # A sheet stores a date as its midnight, and only the format tells the two apart.
        case datetime() as moment if moment.time() == time() and ":" not in cell.number_format:
            return moment.date()
    return cell.value
