"""The first stage of assembling, by shard: deal every line's result back to its cut, in its file."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

from headrace.aws.read_ahead import read_ahead
from headrace.aws.reads import stored_backlogs
from headrace.aws.result_rows import Compressed
from headrace.batches.progress import live_tally
from headrace.batches.read_results import skipped_result, unsent_result
from headrace.batches.stages import Job
from headrace.domain.plans import Plan, cut_of
from headrace.domain.results import Tally
from headrace.domain.shards import Shard, shard_id
from headrace.domain.stages import Work, task_weight

SHARDS_AT_ONCE = 4
LINE_WEIGHT = 400  # the memory that a result takes beside its text, or all of one that has yet to be made

Entry = tuple[int, Compressed]  # a result, after its line's number
_Found = tuple[int, int, Entry]  # after its bucket and the size of its text


@dataclass
class Gathered:
    """What one task found. Buckets are the cuts of the output file, and then those of the error file."""

    runs: list[str] = field(default_factory=list)
    sizes: dict[int, int] = field(default_factory=dict)  # by bucket
    lines: list[int] = field(default_factory=lambda: [0, 0])  # by file


class Assembling(Job):
    step = "assemble"

    @property
    def plan(self) -> Plan:
        return self.batch.plan or Plan({})

    @cached_property
    def tally(self) -> Tally:
        return live_tally(self.stack, self.batch, stored_backlogs(self.stack, self.batch))

    @cached_property
    def cut_starts(self) -> list[int]:
        return self.stack.batch_objects.cut_starts(self.batch.id)


def begin(job: Assembling) -> Work:
    weight = job.tally.size + job.plan.requests * LINE_WEIGHT
    return Work(min(-(-weight // task_weight(weight)), len(_sources(job))), weight)


def gather(job: Assembling, task: int) -> None:
    work = job.work
    gathered, sizes, weight = Gathered(), Counter[int](), 0
    buckets: defaultdict[int, list[Entry]] = defaultdict(list)

    def close_run() -> None:
        gathered.runs.append(f"results/{task}-{len(gathered.runs)}")
        job.scratch.put_run(gathered.runs[-1], 2 * job.plan.cuts, buckets)

    # Every so many, since the longest answers are in the first shards.
    for found in read_ahead(lambda source: list(source()), _sources(job)[task :: work.tasks], SHARDS_AT_ONCE):
        for bucket, size, entry in found:
            buckets[bucket].append(entry)
            sizes[bucket] += size
            gathered.lines[bucket // job.plan.cuts] += 1
            weight += len(entry[1].body) + LINE_WEIGHT
        if weight > task_weight(work.weight):
            close_run()
            weight = 0
    if buckets:
        close_run()
    gathered.sizes = dict(sizes)
    job.scratch.put(f"gathered/{task}", gathered)


def _sources(job: Assembling) -> list[Callable[[], Iterator[_Found]]]:
    plan = job.plan
    shards = (shard_id(job.batch.id, index, n) for index, part in enumerate(plan.parts) for n in range(part.shards))
    starts = job.cut_starts
    return [
        *(partial(_of_shard, job, starts, name) for name in shards),
        *(partial(_skipped_in, job, cut) for cut in range(plan.cuts if plan.skipped else 0)),
    ]


def _of_shard(job: Assembling, starts: list[int], name: str) -> Iterator[_Found]:
    stack, cuts = job.stack, job.plan.cuts
    shard, content = stack.state.need(Shard.at(name)), stack.batch_objects.shard(name)
    results = stack.rows.measured(shard)
    for position, (number, custom_id, _) in enumerate(content.lines):
        cut = cut_of(starts, content.cut, number)
        if shard.done >> position & 1:
            size, result = next(results)
            has_failed = shard.failed >> position & 1
            yield cut + cuts if has_failed else cut, size, (number, result)
        else:
            text = unsent_result(job.batch, content.cut, number, custom_id)
            yield cut + cuts, len(text), (number, Compressed.of(text))


def _skipped_in(job: Assembling, number: int) -> Iterator[_Found]:
    cut = job.stack.batch_objects.cut(job.batch.id, number)
    for line in cut.skipped:
        text = skipped_result(job.batch, cut, line)
        yield number + job.plan.cuts, len(text), (line.number, Compressed.of(text))
