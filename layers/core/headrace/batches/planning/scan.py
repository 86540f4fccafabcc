"""The first stage: read the input without judging its lines, to number them and to divide the work evenly."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

from headrace.aws.s3 import Gone
from headrace.batches.folders import files_of, folder_of
from headrace.batches.planning.job import InputFile, Rejected, Splitting, reading_input
from headrace.batches.retry_input import lines_to_retry
from headrace.batches.stages import Unfinished
from headrace.domain.faults import Unreadable
from headrace.domain.plans import Position
from headrace.domain.stages import Work, task_weight
from headrace.inputs.encodings import HEAD, is_plain, too_large
from headrace.inputs.outline import Outline, Sample, Scan
from headrace.inputs.reader import Reader
from headrace.inputs.validation import NO_REQUESTS, first_endpoint, too_many

STRETCH_BYTES = 128 << 20
FILE_WEIGHT = 4 << 20  # opening a file takes as long as reading this much


class Stretch(NamedTuple):
    """One task's bytes, roughly: it moves both ends to the end of a line."""

    file: int
    start: int
    end: int | None


def begin(job: Splitting) -> Work:
    files, most = _files(job), job.stack.settings.max_input_bytes
    size = sum(file.size for file in files)
    if size > most:
        raise Rejected(too_large(most))
    stretches: list[Stretch] = []
    for index, file in enumerate(files):
        is_divisible = file.size > STRETCH_BYTES and _can_seek(job, file)
        starts = range(0, file.size, STRETCH_BYTES) if is_divisible else range(1)
        stretches += map(partial(Stretch, index), starts, [*starts[1:], None])
    job.scratch.put("files", files)
    for task, stretch in enumerate(stretches):
        job.scratch.put(f"stretches/{task}", stretch)
    return Work(len(stretches), size + len(files) * FILE_WEIGHT)


def scan(job: Splitting, task: int) -> None:
    stretch = job.scratch.get(f"stretches/{task}", Stretch)
    found = Scan(stretch.file, Position(), job.batch.endpoint)
    if job.batch.stage:  # or else no earlier invocation has saved anything
        with suppress(Gone):
            found = job.scratch.get(f"unfinished/{task}", Scan)
    try:
        with reading_input():
            _read(job, task, stretch, found)
    except Unreadable as error:
        found.fault = error.fault
    job.scratch.put(f"scans/{task}", found)


def outline(job: Splitting) -> None:
    """Put the scans together. Raises Rejected where they show a fault of the whole input."""
    whole, settings = Outline(), job.stack.settings
    samples: list[Sample] = []
    lines = requests = 0
    sizes: dict[int, int] = {}
    for found in job.scratch.get_each("scans", job.work.tasks, Scan):
        if found.file == len(whole.lines_before):
            whole.lines_before.append(lines)
        earlier, name = lines - whole.lines_before[-1], job.files[found.file].name
        for span in (span._replace(line=span.line + earlier) for span in found.spans):
            if requests + span.requests > settings.max_requests:
                number, _ = job.lines(span)[settings.max_requests - requests]
                raise Rejected(too_many(number, settings.max_requests).in_file(name))
            whole.spans.append(span)
            requests += span.requests
        if found.fault:
            raise Rejected(found.fault.later_by(earlier).in_file(name))
        samples += (sample._replace(number=sample.number + lines) for sample in found.samples)
        whole.endpoint = whole.endpoint or found.endpoint
        sizes[found.file] = found.position.offset
        lines += found.position.line
    if len(sizes) > 1 and sum(sizes.values()) > settings.max_input_bytes:
        raise Rejected(too_large(settings.max_input_bytes, " once unzipped"))
    if not requests:
        raise Rejected(NO_REQUESTS)
    whole.divide(task_weight(whole.weight), samples)
    job.scratch.put("outline", whole)


def _files(job: Splitting) -> list[InputFile]:
    batch = job.batch
    if batch.retry_of:
        return [InputFile(batch.input, 0)]
    if folder := folder_of(batch.input.key):
        with reading_input():
            found = files_of(job.stack, batch.input)
        return [InputFile(each.location, each.size, each.location.key.removeprefix(f"{folder}/")) for each in found]
    return [InputFile(batch.input, batch.input_size)]


def _can_seek(job: Splitting, file: InputFile) -> bool:
    with reading_input():
        return file.size > 0 and is_plain(job.stack.objects.read(file.location, (0, HEAD)))


def _read(job: Splitting, task: int, stretch: Stretch, found: Scan) -> None:
    file = job.files[stretch.file]
    read_from = partial(_reader, job, file)
    if stretch.start and not found.spans:
        found.position = Position(0, _line_end(read_from, stretch.start) or file.size)
    end = stretch.end and _line_end(read_from, stretch.end)
    can_seek = _can_seek(job, file)
    for lines, position in _cuts(read_from(found.position), found, end):
        copy = None if can_seek else f"text/{task}-{len(found.spans)}"
        if copy:
            job.scratch.put(copy, lines)
        found.endpoint = found.endpoint or first_endpoint(lines, job.batch.line_options)
        was_full = found.is_full(len(lines), position)
        found.add_cut(lines, position, copy)
        if found.requests > job.stack.settings.max_requests:
            return
        if was_full and (job.is_out_of_time or job.is_unwanted()):
            job.scratch.put(f"unfinished/{task}", found)
            raise Unfinished


def _cuts(reader: Reader, found: Scan, end: int | None) -> Iterator[tuple[list[tuple[int, bytes]], Position]]:
    if end and found.position.offset >= end:
        return
    lines = []
    for line in reader:
        lines.append(line)
        position = reader.position
        if end and position.offset >= end:
            break
        if found.is_full(len(lines), position):
            yield lines, position
            lines = []
    if lines:
        yield lines, reader.position


def _line_end(read_from: Callable[[Position], Reader], offset: int) -> int | None:
    """Where the stretches on both sides of `offset` meet: past the first line that is sure to be whole.

    None if the earlier one has to read on to the end of the file, or to a fault.
    """
    reader = read_from(Position(0, offset))
    with suppress(Unreadable):
        if len(list(islice(reader, 2))) == 2:
            return reader.position.offset
    return None


def _reader(job: Splitting, file: InputFile, start: Position) -> Reader:
    def open_at(offset: int) -> Iterable[bytes]:
        if job.batch.retry_of:
            return lines_to_retry(job.stack, job.batch.retry_of, offset, truncated=job.batch.retry_truncated)
        return job.stack.objects.stream(file.location, file.size, offset)

    return Reader(open_at, max_bytes=job.stack.settings.max_input_bytes, start=start)
