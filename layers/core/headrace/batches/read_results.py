"""Reading a batch's results in input order. The assembler and the API share it, so they cannot disagree."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from headrace.aws.reads import stored_backlogs
from headrace.aws.stack import Stack
from headrace.domain.batches import Batch, ResultsGone
from headrace.domain.files import File
from headrace.domain.plans import Cut
from headrace.domain.results import result_id, unanswered
from headrace.domain.shards import Shard

_UNSENT = {
    "cancelled": ("batch_cancelled", "The batch was cancelled before this request was answered."),
    "expired": ("batch_expired", "The completion window ended before this request was answered."),
}
PAGE_BYTES = 3 << 20  # Lambda's reply holds 6 MiB, and escaping can double a line
PAGE_SECONDS = 15
FETCH_AT_ONCE_BYTES = 16 << 20


@dataclass(frozen=True, order=True, slots=True)
class Entry:
    number: int
    failed: bool
    text: bytes


@dataclass
class Page:
    lines: list[bytes] = field(default_factory=list)
    last_id: str | None = None
    has_more: bool = False


def final_entries(stack: Stack, batch: Batch, number: int) -> Iterable[Entry]:
    """All of a cut's lines. They are fetched at once if they are few enough to wait in memory."""
    cut = stack.batch_objects.cut(batch.id, number)
    shards = _shards_of(stack, cut)
    merged = _merged(stack, batch, cut, shards, batch.ending, 0)
    return list(merged) if sum(shard.tally.size for shard in shards) <= FETCH_AT_ONCE_BYTES else merged


def _shards_of(stack: Stack, cut: Cut) -> list[Shard]:
    return [stack.state.need(Shard.at(shard_id)) for shard_id in cut.shards]


def _merged(
    stack: Stack, batch: Batch, cut: Cut, shards: list[Shard], ending: str | None, after: int
) -> Iterator[Entry]:
    """A cut's result lines past line `after`. Given the batch's ending, a line without a result says why."""
    skipped = (
        Entry(s.number, True, _error(batch, cut, s.number, s.custom_id, (s.fault.code, s.fault.message)))
        for s in cut.skipped
        if s.number > after
    )
    return heapq.merge(skipped, *(_of_shard(stack, batch, cut, shard, ending, after) for shard in shards))


def _of_shard(stack: Stack, batch: Batch, cut: Cut, shard: Shard, ending: str | None, after: int) -> Iterator[Entry]:
    lines = cut.shards[shard.id]
    first = sum(number <= after for number, _ in lines)
    texts = stack.rows.texts(shard, first)
    for position, (number, custom_id) in enumerate(lines[first:], first):
        if shard.done >> position & 1:
            yield Entry(number, bool(shard.failed >> position & 1), next(texts))
        elif ending:
            yield Entry(number, True, _error(batch, cut, number, custom_id, _UNSENT[ending]))


def _error(batch: Batch, cut: Cut, number: int, custom_id: str | None, error: tuple[str, str]) -> bytes:
    return unanswered(result_id(batch.id, cut.number, number), custom_id, *error).text


def results_page(stack: Stack, batch: Batch, after: tuple[int, int] | None, limit: int) -> Page:
    """The results so far, past the cut and line `after`. Once the files are published, just what they hold."""
    page, size, stop_at = Page(), 0, stack.now() + PAGE_SECONDS
    first_cut, after_line = after or (0, 0)
    published = batch.ended and batch.status != "failed"
    ending = batch.ending if published else None
    shown = _published_kinds(stack, batch) if published else {False, True}
    opened = None if batch.ended else [backlog.opened for backlog in stored_backlogs(stack, batch)]
    for number in range(first_cut, batch.plan.cuts if batch.started and batch.plan and shown else 0):
        if stack.now() > stop_at:  # a long stretch without results: let the client ask again from here
            return Page(page.lines, result_id(batch.id, number, 0), True)
        cut = stack.batch_objects.cut(batch.id, number)
        for entry in _merged(stack, batch, cut, _shards_of(stack, cut), ending, after_line):
            if entry.failed not in shown:
                continue
            size += len(entry.text)
            if len(page.lines) == limit or (page.lines and size > PAGE_BYTES):
                page.has_more = True
                return page
            page.lines.append(entry.text)
            page.last_id = result_id(batch.id, number, entry.number)
        if opened is not None and cut.is_beyond(opened):
            break
    return page


def _published_kinds(stack: Stack, batch: Batch) -> set[bool]:
    """The values of `Entry.failed` whose file has been neither deleted nor outlived."""
    ids = {False: batch.output_file_id, True: batch.error_file_id}
    files = {failed: stack.state.get(File.at(file_id)) for failed, file_id in ids.items() if file_id}
    kinds = {failed for failed, file in files.items() if file and file.exists(stack.now())}
    if files and not kinds:
        raise ResultsGone(batch)
    return kinds
