"""The second stage of assembling, by stretch of a result file: write its parts. Then the files are closed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from headrace.aws.multipart import part_size_for
from headrace.aws.read_ahead import in_parallel
from headrace.aws.s3 import JSONL
from headrace.batches.gather import Assembling, Entry, Gathered
from headrace.domain.files import File, Location
from headrace.domain.ids import derived_id
from headrace.domain.stages import Work, task_weight

NAMES = ("output", "errors")
PARTS_AT_ONCE = 3


class Stretch(NamedTuple):
    """Consecutive buckets of one file, and the parts that they fill. The last of those takes what is left over."""

    file: int
    first_bucket: int
    buckets: int
    first_part: int
    parts: int
    part_size: int


@dataclass
class Blueprint:
    runs: list[str] = field(default_factory=list)
    lines: list[int] = field(default_factory=lambda: [0, 0])  # by file
    sizes: list[int] = field(default_factory=lambda: [0, 0])
    stretches: list[Stretch] = field(default_factory=list)

    def parts(self, file: int) -> int:
        return sum(stretch.parts for stretch in self.stretches if stretch.file == file)


def begin(job: Assembling) -> Work:
    blueprint, cuts = Blueprint(), job.plan.cuts
    sizes = [0] * (2 * cuts)
    for gathered in job.scratch.get_each("gathered", job.work.tasks, Gathered):
        blueprint.runs += gathered.runs
        blueprint.lines = [sum(pair) for pair in zip(blueprint.lines, gathered.lines, strict=True)]
        for bucket, size in gathered.sizes.items():
            sizes[bucket] += size
    uploads = {}
    for file in range(len(NAMES)):
        buckets = range(file * cuts, (file + 1) * cuts)
        blueprint.sizes[file] = sum(sizes[buckets.start : buckets.stop])
        blueprint.stretches += _stretches(file, buckets, sizes, blueprint.sizes[file])
        if blueprint.parts(file) > 1:
            uploads[NAMES[file]] = job.stack.objects.begin_multipart(_location(job, file))
    job.scratch.put("blueprint", blueprint)
    return Work(len(blueprint.stretches), job.work.weight, uploads)


def write(job: Assembling, task: int) -> None:
    blueprint, objects = job.scratch.get("blueprint", Blueprint), job.stack.objects
    stretch = blueprint.stretches[task]
    location, upload = _location(job, stretch.file), job.work.uploads.get(NAMES[stretch.file])
    entries = sorted(job.scratch.items(blueprint.runs, stretch.first_bucket, list[Entry], stretch.buckets))
    parts = enumerate(_parts(job.stack.rows.opened([result for _, result in entries]), stretch), stretch.first_part)
    if upload:
        in_parallel(lambda part: objects.write_part(location, upload, *part), parts, PARTS_AT_ONCE)
    else:
        objects.write(location, next(parts)[1], JSONL)


def close(job: Assembling, blueprint: Blueprint, file: int) -> str | None:
    """Make a file appear, and return its id. Safe to repeat."""
    stack, batch, location = job.stack, job.batch, _location(job, file)
    if not blueprint.lines[file]:
        return None
    if (upload := job.work.uploads.get(NAMES[file])) and stack.objects.head(location) is None:
        stack.objects.complete_multipart(location, upload, stack.objects.parts(location, upload))
    kind, now = ("output", "error")[file], stack.now()
    record = File(
        id=derived_id("file-", batch.id, kind),
        owner=batch.owner,
        filename=f"{batch.id}_{kind}.jsonl",
        purpose="batch_output",
        size=blueprint.sizes[file],
        location=location,
        created_at=now,
        expires_at=int(now) + batch.output_seconds,
    )
    return stack.state.create(record).id


def _stretches(file: int, buckets: range, sizes: list[int], total: int) -> Iterator[Stretch]:
    """Each but the last fills at least one part, since S3 takes no smaller one in the middle of a file."""
    part_size = part_size_for(total)
    enough = max(task_weight(total), part_size)
    first, part, size = buckets.start, 1, 0
    for bucket in buckets:
        size += sizes[bucket]
        if size >= enough or (size and bucket == buckets[-1]):
            parts = max(size // part_size, 1)
            yield Stretch(file, first, bucket + 1 - first, part, parts, part_size)
            first, part, size = bucket + 1, part + parts, 0


def _parts(texts: Iterator[bytes], stretch: Stretch) -> Iterator[bytes]:
    content, whole_parts = bytearray(), stretch.parts - 1
    for text in texts:
        content += text
        while whole_parts and len(content) >= stretch.part_size:
            yield bytes(content[: stretch.part_size])
            del content[: stretch.part_size]
            whole_parts -= 1
    yield bytes(content)


def _location(job: Assembling, file: int) -> Location:
    return Location(job.stack.settings.output_bucket, f"{job.batch.output_prefix}/{NAMES[file]}.jsonl")
