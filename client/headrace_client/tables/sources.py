"""A table from files. It is read once, into a copy, so that a file which changes overnight cannot shift the answers."""

import pickle
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import PurePosixPath
from tempfile import TemporaryFile
from typing import Generic, TypeVar
from urllib.parse import unquote

from headrace_client.errors import UsageError
from headrace_client.parts import Part, Place, parts_of, reading
from headrace_client.tables.cells import Chunk
from headrace_client.tables.columns import folded, listed
from headrace_client.tables.delimited import read_delimited
from headrace_client.tables.json_rows import read_json_rows
from headrace_client.tables.parquet import read_parquet
from headrace_client.tables.reading import Reading
from headrace_client.tables.workbooks import read_workbook

T = TypeVar("T")
Reader = Callable[[Part, Reading], Iterator[Chunk]]

_TEXT_READERS: dict[str, Reader] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_delimited),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json_rows),
}
_READERS: dict[str, Reader] = {
    **_TEXT_READERS,
    **{f"{ending}.gz": reader for ending, reader in _TEXT_READERS.items()},
    ".parquet": read_parquet,
    ".xlsx": read_workbook,
    ".xlsm": read_workbook,
}


class Spool(Generic[T]):
    """A list in a temporary file that has no name, so that nobody else can reach it and a crash leaves nothing."""

    def __init__(self) -> None:
        self._file = TemporaryFile()  # noqa: SIM115 - close() closes it
        self._starts: list[int] = []

    def append(self, item: T) -> None:
        self._starts.append(self._file.seek(0, 2))
        pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)

    def __iter__(self) -> Iterator[T]:
        for start in self._starts:
            self._file.seek(start)
            yield pickle.load(self._file)

    def close(self) -> None:
        self._file.close()


class FileTable:
    def __init__(self, place: Place, options: Reading, spool: Spool[Chunk]) -> None:
        self._spool, self.rows = spool, 0
        names: dict[str, None] = {}
        for chunk in _chunks(place, options):
            spool.append(chunk)
            own = dict.fromkeys(chunk.columns)
            names = own if own.keys() > names.keys() else names | own
            self.rows += chunk.rows
        if not names:
            raise UsageError(f"{place} is empty. It needs at least one row.")
        self.names, self.skipped = list(names), options.skipped

    def chunks(self) -> Iterator[Chunk]:
        return iter(self._spool)


def _chunks(place: Place, options: Reading) -> Iterator[Chunk]:
    first: tuple[str, list[str]] | None = None  # the first part that has a header, and its columns
    for part in parts_of(place):
        reader, spelling = _reader_for(part), {}
        if options.sheet is not None and reader is not read_workbook:
            raise UsageError(f"--sheet is for workbooks, and {part.name} is not one. Leave it out.")
        partition = _partition(part)
        with reading(part.name):
            for chunk in reader(part, options):
                if not chunk.rows:
                    first = first or (part.name, list(chunk.columns))
                    spelling = _spelling(part.name, list(chunk.columns), *first)
                columns = {spelling.get(name, name): column for name, column in chunk.columns.items()}
                columns |= {name: [value] * chunk.rows for name, value in partition.items() if name not in columns}
                yield replace(chunk, columns=columns)


def _reader_for(part: Part) -> Reader:
    for ending, reader in _READERS.items():
        if part.name.lower().endswith(ending):
            return reader
    aside = ", or begin its name with _ to leave it out" if part.in_folder else ""
    with reading(part.name):
        part.path.stat()
    raise UsageError(f"{part.name} is not named as a table. Save it as .csv, .tsv, .xlsx, .parquet or .jsonl{aside}.")


def _spelling(part: str, names: list[str], first_part: str, first_names: list[str]) -> dict[str, str]:
    """How the first part spells this one's columns."""
    if set(names) == set(first_names):
        return {}
    known = {folded(name): name for name in first_names}
    if sorted(map(folded, names)) != sorted(known):
        raise UsageError(
            f"{part} has the columns {listed(names)}, but {first_part} has {listed(first_names)}. "
            "Give all parts the same columns, or run them apart."
        )
    return {name: known[folded(name)] for name in names}


def _partition(part: Part) -> dict[str, str | None]:
    """The columns that Spark and Hive keep in folder names, as in month=05/part-0.parquet."""
    folders = PurePosixPath(part.name).parent.parts if part.in_folder else ()
    pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}
