"""The splitter's own checks, on a local file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from headrace.domain.faults import MAX_FAULTS, Fault, Unreadable
from headrace.inputs.encodings import PIECE
from headrace.inputs.lines import BadLine
from headrace.inputs.reader import Reader
from headrace.inputs.validation import Limits, Validator


@dataclass(frozen=True)
class Report:
    requests: int  # lines read, good and bad; reading ends at the last fault that fits, or at one of the whole file
    errors: list[Fault]


def validate_file(path: Path, *, catalog: Mapping[str, Sequence[str]] | None = None) -> Report:
    """Raises OSError where the file cannot be read."""
    validator = Validator(endpoint=None, catalog=catalog, limits=Limits())
    errors: list[Fault] = []
    try:
        for line in validator.check(reader_of(path)):
            if isinstance(line, BadLine):
                errors.append(line.fault)
                if len(errors) == MAX_FAULTS:
                    break
    except Unreadable as unreadable:
        errors.append(unreadable.fault)
    return Report(validator.requests, errors)


def reader_of(path: Path) -> Reader:
    return Reader(partial(chunks_of, path), max_bytes=Limits().max_bytes)


def chunks_of(path: Path, offset: int = 0) -> Iterator[bytes]:
    with path.open("rb") as file:
        if offset:  # a pipe cannot seek, even to 0
            file.seek(offset)
        while chunk := file.read(PIECE):
            yield chunk
