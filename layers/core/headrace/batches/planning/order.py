"""The fourth stage, by range of prompts: put the lines in the order of sending, and decide where shards end."""

from collections import defaultdict
from typing import NamedTuple

from headrace.batches.planning import duplicates
from headrace.batches.planning.job import Splitting
from headrace.batches.planning.validate import Prompt
from headrace.domain.ordering import Sortable, most_lines, sending_order, shards_of
from headrace.domain.stages import Work

Order = list[tuple[int, int]]  # one shard's lines in the order of sending: the number, and the characters shared
Seat = tuple[int, int, int, int]  # a line's number, its range, its shard among that range's, and its position


class Summary(NamedTuple):
    """Of one shard."""

    model: str
    urgency: int
    lines: int
    first_line: int


def begin(job: Splitting) -> Work:
    duplicates.conclude(job)
    return job.work


def order(job: Splitting, key_range: int) -> None:
    lines = job.scratch.get("lines", dict[str, int])
    summaries: list[Summary] = []
    orders: list[Order] = []
    seats: defaultdict[int, list[Seat]] = defaultdict(list)
    for model, prompts in _by_model(job, key_range).items():
        for turns in shards_of(sending_order(prompts), most_lines(lines[model], job.catalog[model].lanes)):
            numbers = sorted(turn.number for turn in turns)
            for position, number in enumerate(numbers):
                seats[job.outline.section_of(number)].append((number, key_range, len(orders), position))
            summaries.append(Summary(model, turns[0].urgency, len(turns), numbers[0]))
            orders.append([(turn.number, turn.shared) for turn in turns])
    job.scratch.put(f"summaries/{key_range}", summaries)
    job.scratch.put(f"orders/{key_range}", orders)
    job.scratch.put_run(f"seats/{key_range}", job.tasks, seats)


def _by_model(job: Splitting, key_range: int) -> dict[str, list[Sortable]]:
    dropped, found = duplicates.dropped_from(job, key_range), defaultdict(list)
    for model, key, number, answer, size in job.scratch.items(job.runs("prompts"), key_range, list[Prompt]):
        if number not in dropped:
            found[model].append(Sortable(key, number, answer, size))
    return found
