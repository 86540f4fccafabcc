"""The fifth stage, by range of prompts: number the shards, longest answers first, and write them."""

from functools import partial

from headrace.aws.read_ahead import in_parallel
from headrace.batches.planning.job import Splitting
from headrace.batches.planning.order import Order, Summary
from headrace.domain.plans import Part, Request, ShardLines
from headrace.domain.shards import Shard, shard_id
from headrace.domain.stages import Work

SHARDS_AT_ONCE = 6

Numbers = list[list[tuple[int, int]]]  # for each range's shards: the part, and the number in that part's backlog


def begin(job: Splitting) -> Work:
    ranges = list(job.scratch.get_each("summaries", job.tasks, list[Summary]))
    shards = [(summary, r, index) for r, summaries in enumerate(ranges) for index, summary in enumerate(summaries)]
    parts: dict[str, Part] = {}
    for summary in sorted((summary for summary, _, _ in shards), key=lambda summary: summary.first_line):
        file, line = job.outline.file_of(summary.first_line)
        parts.setdefault(summary.model, Part(summary.model, line, first_file=job.files[file].name))
    models = list(parts)
    numbers: Numbers = [[(0, 0)] * len(summaries) for summaries in ranges]
    # Stable, so that among equals neighbours in the order of prompts stay neighbours.
    for summary, key_range, index in sorted(shards, key=lambda shard: -shard[0].urgency):
        part = parts[summary.model]
        numbers[key_range][index] = models.index(summary.model), part.shards
        part.shards += 1
        part.lines += summary.lines
    job.scratch.put("parts", list(parts.values()))
    job.scratch.put("numbers", numbers)
    return job.work


def write(job: Splitting, key_range: int) -> None:
    requests = {
        request.number: request for request in job.scratch.items(job.runs("requests"), key_range, list[Request])
    }
    orders = job.scratch.get(f"orders/{key_range}", list[Order])
    names = (shard_id(job.batch.id, *number) for number in job.scratch.get("numbers", Numbers)[key_range])
    shards = zip(names, (_content(order, requests) for order in orders), strict=True)
    in_parallel(partial(_store, job), shards, SHARDS_AT_ONCE)


def _content(order: Order, requests: dict[int, Request]) -> ShardLines:
    position = {number: index for index, (number, _) in enumerate(sorted(order))}
    lines = [requests.pop(number) for number in position]
    return ShardLines(0, lines, [(position[number], shared) for number, shared in order])


def _store(job: Splitting, shard: tuple[str, ShardLines]) -> None:
    name, content = shard
    job.stack.batch_objects.put_shard(name, content)
    record = Shard(name, len(content.lines), job.batch.keep_until)
    if job.stack.state.create(record).size != record.size:  # an earlier release had begun to split this batch
        job.stack.state.change(record.key, lambda stored: stored.resize(record.size))
