"""Reading a batch's results in input order, a page at a time, while it runs or after."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field

from headrace.aws.reads import stored_backlogs
from headrace.aws.stack import Stack
from headrace.batches.contents import Contents
from headrace.domain.batches import Batch, ResultsGone
from headrace.domain.files import File
from headrace.domain.plans import Cut, Skipped, cut_of
from headrace.domain.results import result_id, unanswered

_UNSENT = {
    "cancelled": ("batch_cancelled", "The batch was cancelled before this request was answered."),
    "expired": ("batch_expired", "The completion window ended before this request was answered."),
}
PAGE_BYTES = 3 << 20  # Lambda's reply holds 6 MiB, and escaping can double a line
PAGE_SECONDS = 15


@dataclass
class Page:
    lines: list[bytes] = field(default_factory=list)
    last_id: str | None = None
    has_more: bool = False


def unsent_result(batch: Batch, cut: int, number: int, custom_id: str) -> bytes:
    """For a line that had no result when its batch was cancelled or expired."""
    return unanswered(result_id(batch.id, cut, number), custom_id, *_UNSENT[batch.ending or ""]).text


def skipped_result(batch: Batch, cut: Cut, line: Skipped) -> bytes:
    return unanswered(
        result_id(batch.id, cut.named, line.number), line.custom_id, line.fault.code, line.fault.message
    ).text


def results_page(stack: Stack, batch: Batch, after: tuple[int, int] | None, limit: int) -> Page:
    """The results so far, past the cut and line `after`. Once the files are published, just what they hold."""
    page, size, stop_at = Page(), 0, stack.now() + PAGE_SECONDS
    view = _View(stack, batch)
    if not (batch.started and batch.plan and view.has_any):
        return page
    first_cut = cut_of(stack.batch_objects.cut_starts(batch.id), *after) if after else 0
    after_line = after[1] if after else 0
    for number in range(first_cut, batch.plan.cuts):
        cut = stack.batch_objects.cut(batch.id, number)
        for line, text in view.results(cut, after_line, limit + 1 - len(page.lines)):
            size += len(text)
            if len(page.lines) == limit or (page.lines and size > PAGE_BYTES):
                page.has_more = True
                return page
            page.lines.append(text)
            page.last_id = result_id(batch.id, cut.named, line)
        if stack.now() > stop_at and first_cut < number < batch.plan.cuts - 1:
            # A long stretch without results: let the client ask again from here.
            return Page(page.lines, result_id(batch.id, cut.named, cut.last_number), True)
    return page


class _View:
    """Which of a batch's lines have a result to show."""

    def __init__(self, stack: Stack, batch: Batch) -> None:
        self._batch, self._contents = batch, Contents(stack, batch.id)
        self._shown = published_kinds(stack, batch) if batch.is_published else {False, True}
        self._opened = None if batch.ended else [backlog.opened for backlog in stored_backlogs(stack, batch)]

    @property
    def has_any(self) -> bool:
        if self._opened is None:
            return bool(self._shown)
        return any(self._opened) or bool(self._batch.plan and self._batch.plan.skipped)

    def results(self, cut: Cut, after: int, most: int) -> Iterator[tuple[int, bytes]]:
        """A cut's results past line `after`, with their line numbers. Only the first `most` can be relied on."""
        batch, contents, opened = self._batch, self._contents, self._opened
        lines = [line for line in cut.lines if line.number > after and (not opened or line.shard < opened[line.part])]
        contents.look_up(lines)
        done = [line for line in lines if contents.is_done(line) and contents.has_failed(line) in self._shown][:most]
        stored = zip((line.number for line in done), contents.results(done), strict=True)
        if True not in self._shown:
            return stored
        skipped = ((line.number, skipped_result(batch, cut, line)) for line in cut.skipped if line.number > after)
        unsent = (
            (line.number, unsent_result(batch, cut.named, line.number, line.custom_id))
            for line in lines
            if batch.is_published and not contents.is_done(line)
        )
        return heapq.merge(stored, skipped, unsent)


def published_kinds(stack: Stack, batch: Batch) -> set[bool]:
    """Whether failed or not: the kinds of result whose file has been neither deleted nor outlived."""
    ids = {False: batch.output_file_id, True: batch.error_file_id}
    files = {failed: stack.state.get(File.at(file_id)) for failed, file_id in ids.items() if file_id}
    kinds = {failed for failed, file in files.items() if file and file.exists(stack.now())}
    if files and not kinds:
        raise ResultsGone(batch)
    return kinds
