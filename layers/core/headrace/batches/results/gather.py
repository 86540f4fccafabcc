"""The first stage of assembling, by shard: deal every line's result back to its cut, in its file."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

from headrace.batches.batch import Plan
from headrace.batches.long_steps import LongStep
from headrace.batches.lookup import live_tally, stored_backlogs
from headrace.batches.results.rows import Rows, Stored
from headrace.batches.results.unanswered import names_in, skipped_result, unsent_result
from headrace.batches.shards.layout import cut_of
from headrace.batches.shards.objects import BatchObjects
from headrace.batches.shards.shard import Shard, Tally
from headrace.batches.stages import Work, task_weight
from headrace.store.read_ahead import read_ahead
from headrace.wire.causes import Causes, FirstCause

SHARDS_AT_ONCE = 4
LINE_WEIGHT = 400  # the memory that a result takes beside its text, or all of one that has yet to be made

NumberedResult = tuple[int, Stored]  # a result, after its line's number
_Found = tuple[int, int, NumberedResult]  # after its bucket and the size of its text


@dataclass
class Gathered:
    """What one task found. Buckets are the cuts of the output file, and then those of the error file."""

    runs: list[str] = field(default_factory=list)
    sizes: dict[int, int] = field(default_factory=dict)  # by bucket
    lines: list[int] = field(default_factory=lambda: [0, 0])  # by file
    causes: list[FirstCause] = field(default_factory=list)


class Assembling(LongStep):
    name = "assemble"

    @property
    def plan(self) -> Plan:
        return self.batch.plan or Plan({})

    @cached_property
    def tally(self) -> Tally:
        return live_tally(self.stack, self.batch, stored_backlogs(self.stack, self.batch))

    @cached_property
    def cut_starts(self) -> list[int]:
        return BatchObjects(self.stack).cut_starts(self.batch.id)


def divide(step: Assembling) -> Work:
    weight = step.tally.size + step.plan.requests * LINE_WEIGHT
    return Work(min(-(-weight // task_weight(weight)), len(_sources(step))), weight)


def gather(step: Assembling, task: int) -> None:
    work = step.work
    gathered, sizes, weight = Gathered(), Counter[int](), 0
    causes = Causes()
    buckets: defaultdict[int, list[NumberedResult]] = defaultdict(list)

    def close_run() -> None:
        gathered.runs.append(f"results/{task}-{len(gathered.runs)}")
        step.scratch.put_run(gathered.runs[-1], 2 * step.plan.cuts, buckets)

    # Every so many, since the longest answers are in the first shards.
    for found in read_ahead(lambda source: list(source()), _sources(step)[task :: work.tasks], SHARDS_AT_ONCE):
        for bucket, size, entry in found:
            buckets[bucket].append(entry)
            sizes[bucket] += size
            gathered.lines[bucket // step.plan.cuts] += 1
            weight += len(entry[1].body) + LINE_WEIGHT
        failed = [result for bucket, _, (_, result) in found if bucket >= step.plan.cuts]
        for text in Rows(step.stack).opened(failed):
            causes.add_line(text)
        if weight > task_weight(work.weight):
            close_run()
            weight = 0
    if buckets:
        close_run()
    gathered.sizes, gathered.causes = dict(sizes), causes.firsts()
    step.scratch.put(f"gathered/{task}", gathered)


def _sources(step: Assembling) -> list[Callable[[], Iterator[_Found]]]:
    plan = step.plan
    shards = (name for names in step.batch.shard_ids() for name in names)
    starts = step.cut_starts
    return [
        *(partial(_of_shard, step, starts, name) for name in shards),
        *(partial(_skipped_in, step, cut) for cut in range(plan.cuts if plan.skipped else 0)),
    ]


def _of_shard(step: Assembling, starts: list[int], name: str) -> Iterator[_Found]:
    stack, cuts = step.stack, step.plan.cuts
    shard = stack.state.need(Shard.at(name))
    results = Rows(stack).measured(shard)
    for position, (named, number, custom_id) in enumerate(names_in(stack, step.batch, name)):
        cut = cut_of(starts, named, number)
        if shard.done >> position & 1:
            size, result = next(results)
            has_failed = shard.failed >> position & 1
            yield cut + cuts if has_failed else cut, size, (number, result)
        else:
            text = unsent_result(step.batch, named, number, custom_id)
            yield cut + cuts, len(text), (number, Stored.of(text))


def _skipped_in(step: Assembling, number: int) -> Iterator[_Found]:
    cut = BatchObjects(step.stack).cut(step.batch.id, number)
    for line in cut.skipped:
        text = skipped_result(step.batch, cut, line)
        yield number + step.plan.cuts, len(text), (line.number, Stored.of(text))
