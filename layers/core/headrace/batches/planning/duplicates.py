"""The third stage, by a hash of `custom_id`: find the ids that an earlier section or file has too."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from headrace.batches.planning.job import Rejected, Splitting
from headrace.batches.planning.validate import Id, Verdict
from headrace.batches.steps import change_batch
from headrace.domain.faults import MAX_FAULTS, Fault
from headrace.domain.plans import Part
from headrace.domain.stages import Work
from headrace.inputs.validation import repeated_id


class Repeat(NamedTuple):
    number: int
    custom_id: str
    first: int  # the line that keeps the id
    is_valid: bool  # otherwise


def begin(job: Splitting) -> Work:
    lines: Counter[str] = Counter()
    for verdict in job.scratch.get_each("verdicts", job.tasks, Verdict):
        lines.update(verdict.lines)
    job.scratch.put("lines", lines)
    if job.tasks > 1:  # minutes may pass yet, in which a fleet that follows its backlog can start
        parts = [Part(model, 0, lines=count) for model, count in lines.items()]
        change_batch(job.stack, job.batch, lambda batch: batch.expect(parts))
    return job.work


def find(job: Splitting, bucket: int) -> None:
    firsts: dict[str, int] = {}
    repeats: list[Repeat] = []
    by_range: defaultdict[int, list[int]] = defaultdict(list)
    by_section: defaultdict[int, list[Repeat]] = defaultdict(list)
    for custom_id, number, key_range in job.scratch.items(job.runs("ids"), bucket, list[Id]):
        if (first := firsts.setdefault(custom_id, number)) != number:
            repeat = Repeat(number, custom_id, first, key_range is not None)
            repeats.append(repeat)
            by_section[job.outline.section_of(number)].append(repeat)
            if key_range is not None:
                by_range[key_range].append(number)
    job.scratch.put(f"first-repeats/{bucket}", sorted(repeats, key=lambda repeat: not repeat.is_valid)[:MAX_FAULTS])
    if repeats:
        job.scratch.put_run(f"dropped/{bucket}", job.tasks, by_range)
        job.scratch.put_run(f"repeats/{bucket}", job.tasks, by_section)


def conclude(job: Splitting) -> None:
    """Every line has been judged now. Raises Rejected with the first faults, unless they may be skipped."""
    found = list(job.scratch.get_each("first-repeats", job.tasks, list[Repeat]))
    faults = [each for verdict in job.scratch.get_each("verdicts", job.tasks, Verdict) for each in verdict.faults]
    if not job.batch.skip_invalid:
        faults += ((each.number, fault_of(job, each)) for repeats in found for each in repeats if each.is_valid)
    if faults:
        raise Rejected(*(fault for _, fault in heapq.nsmallest(MAX_FAULTS, faults, key=lambda each: each[0])))
    job.scratch.put("with-repeats", [bucket for bucket, repeats in enumerate(found) if repeats])


def dropped_from(job: Splitting, key_range: int) -> set[int]:
    return set(job.scratch.items(_runs(job, "dropped"), key_range, list[int]))


def repeats_in(job: Splitting, section: int) -> Iterator[Repeat]:
    return job.scratch.items(_runs(job, "repeats"), section, list[Repeat])


def fault_of(job: Splitting, repeat: Repeat) -> Fault:
    (file, line), (first_file, first_line) = job.outline.file_of(repeat.number), job.outline.file_of(repeat.first)
    other = job.files[first_file].name if first_file != file else None
    return repeated_id(line, repeat.custom_id, first_line, other).in_file(job.files[file].name)


def _runs(job: Splitting, folder: str) -> list[str]:
    return [f"{folder}/{bucket}" for bucket in job.scratch.get("with-repeats", list[int])]
