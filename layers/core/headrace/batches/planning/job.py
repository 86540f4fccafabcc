"""What all the stages of splitting share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from headrace.aws.s3 import Gone
from headrace.batches.stages import Job
from headrace.domain.faults import Fault, Unreadable
from headrace.domain.files import Location
from headrace.domain.plans import Offer
from headrace.inputs.outline import Outline, Span
from headrace.inputs.reader import lines_of


class Rejected(Exception):
    def __init__(self, *faults: Fault) -> None:
        self.faults = list(faults)


@dataclass(frozen=True)
class InputFile:
    location: Location
    size: int
    name: str | None = None  # within its folder


class Splitting(Job):
    step = "split"

    @property
    def catalog(self) -> dict[str, Offer]:
        return self.batch.plan.catalog if self.batch.plan else {}

    @cached_property
    def files(self) -> list[InputFile]:
        return self.scratch.get("files", list[InputFile])

    @cached_property
    def outline(self) -> Outline:
        return self.scratch.get("outline", Outline)

    @property
    def tasks(self) -> int:
        """Of each stage after the scan: the number of sections, and of ranges."""
        return len(self.outline.sections)

    def runs(self, folder: str) -> list[str]:
        return [f"{folder}/{task}" for task in range(self.tasks)]

    def lines(self, span: Span) -> list[tuple[int, bytes]]:
        """A cut's lines, with their numbers in their file. Raises Unreadable."""
        if span.copy:
            return self.scratch.get(span.copy, list[tuple[int, bytes]])
        with reading_input():
            text = self.stack.objects.read(self.files[span.file].location, (span.start, span.end - span.start))
        return lines_of(text, span.line)


@contextmanager
def reading_input() -> Iterator[None]:
    try:
        yield
    except Gone as error:
        raise Unreadable(Fault("invalid_request", f"{error} Upload the file again.")) from error
