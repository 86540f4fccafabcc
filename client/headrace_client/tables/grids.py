"""The table in a grid of cells, as a CSV file or a sheet is one: its header, and the rows below."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import zip_longest
from typing import Any

from headrace_client.errors import UsageError
from headrace_client.tables.cells import Chunk, as_text, grouped, is_blank
from headrace_client.tables.columns import folded, no_column, refuse_repeats
from headrace_client.tables.reading import Reading

HEADER_ROWS = 100  # how far down the header may be

Row = list[Any]


@dataclass(frozen=True)
class Header:
    """Or, where some wanted columns are `missing`, the row that looks most like it."""

    index: int
    names: list[str]  # empty for a column that has none
    missing: list[str]

    @property
    def named(self) -> list[str]:
        return [name for name in self.names if name]

    @property
    def likeness(self) -> tuple[int, int, bool]:
        names = [folded(name[:100]) for name in self.named[:500]]
        misspelt = sum(bool(get_close_matches(folded(name), names, n=1)) for name in self.missing)
        return -len(self.missing), misspelt, len(names) > 1

    def check(self, where: str) -> None:
        if not self.named:
            raise UsageError(f"{where} is empty. It needs a header, and rows below that.")
        if self.missing:
            raise no_column(self.missing[0], self.named, where)
        refuse_repeats(self.named, where)


def find_header(top: Sequence[Row], wanted: Sequence[str]) -> Header:
    rows = [header for index, row in enumerate(top) if (header := _as_header(index, row, wanted)).named]
    for row, below in zip_longest(rows, rows[1:]):
        # A title may be the very word that names the column.
        is_title = len(row.named) == 1 and below and not below.missing and len(below.named) > 1
        if wanted and not row.missing and not is_title:
            return row
    return max(rows, key=lambda row: row.likeness, default=Header(0, [], list(wanted)))


def _as_header(index: int, row: Row, wanted: Sequence[str]) -> Header:
    names = ["" if is_blank(cell) else as_text(cell) for cell in row]
    held = set(map(folded, names))
    return Header(index, names, [name for name in wanted if folded(name) not in held])


def chunks_below(header: Header, rows: Iterable[Row], reading: Reading) -> Iterator[Chunk]:
    """The first chunk has no rows, so that a table without any still has its columns."""
    yield Chunk(0, {name: [] for name in header.named})
    kept = _but_for_trailing(rows, reading) if len(header.named) == 1 else _but_for_empty(rows, reading)
    for group in grouped((row, sum(len(cell) for cell in row if isinstance(cell, str))) for row in kept):
        columns: dict[str, Any] = {}
        for number, (name, *cells) in enumerate(zip_longest(header.names, *group), 1):
            if name:
                columns[name] = cells
            elif not all(map(is_blank, cells)):
                columns[_name_for(number, header)] = cells
        yield Chunk(len(group), columns)


def _name_for(number: int, header: Header) -> str:
    name = f"column_{number}"
    while name in header.names:
        name += "_"
    return name


def _but_for_empty(rows: Iterable[Row], reading: Reading) -> Iterator[Row]:
    for row in rows:
        if all(map(is_blank, row)):
            reading.skipped += 1
        else:
            yield row


def _but_for_trailing(rows: Iterable[Row], reading: Reading) -> Iterator[Row]:
    """In a table of one column, a blank line is an empty cell, unless nothing follows it."""
    blanks = 0
    for row in rows:
        if row:
            yield from ([] for _ in range(blanks))
            yield row
            blanks = 0
        else:
            blanks += 1
    reading.skipped += blanks
