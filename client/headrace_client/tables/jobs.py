"""One run over a table: a request for each row, the answers that are missing fetched, and the rows joined to them."""

import hashlib
import os
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from headrace.domain.causes import Causes
from headrace.domain.faults import quoted
from headrace.inputs.reader import MAX_LINE_BYTES
from headrace_client.errors import HeadraceError, UsageError
from headrace_client.models import Model
from headrace_client.options import TableOptions
from headrace_client.parts import Place, local_path
from headrace_client.summaries import Estimate, Summary, Trial
from headrace_client.tables import trials
from headrace_client.tables.cache import Cache, open_cache
from headrace_client.tables.cells import CHUNK_ROWS, Chunk, Table, to_json
from headrace_client.tables.columns import folded
from headrace_client.tables.fetching import Fetcher
from headrace_client.tables.frames import Frame, frame_of
from headrace_client.tables.outputs import Output
from headrace_client.tables.parquet import arrow_schema, to_arrow
from headrace_client.tables.reading import Reading
from headrace_client.tables.sources import FileTable, Spool
from headrace_client.tables.task import Request, RowError, Task

if TYPE_CHECKING:
    from headrace_client.client import Headrace

MANY_ROWS = 50_000  # from here on, the client's own steps take long enough to mention

Slot = bytes | str  # the key of an output row's request, or why it has none


def run_job(
    client: "Headrace",
    given: Any,
    task: Task,
    model: str,
    output: Place | None,
    sample: int | None,
    options: TableOptions,
) -> Any:
    """Gives a Trial for a `sample`, a Summary for an `output`, and else the table."""
    if sample is not None and sample < 1:
        raise UsageError("--sample must be 1 or more.")
    file = None
    if output is not None:
        file = Output(output, local_path(given), vectors=task.per_call > 1, escape=options.get("escape", True))
    served = _model(client, model, task)
    with ExitStack() as held:
        cache = held.enter_context(open_cache(client.cache, fresh=options.get("fresh", False)))
        if isinstance(given, str | os.PathLike):
            reading = Reading(task.wanted, client.display.say, options.get("sheet"), options.get("encoding", "utf-8"))
            table: Table = FileTable(given, reading, held.enter_context(closing(Spool())))
        else:
            table = frame_of(given)
        if table.names or table.rows:  # an empty list has no columns to get wrong
            task.bind(table.names)
        if table.rows >= MANY_ROWS:
            client.display.say(f"Read {table.rows:,} rows. Finding those that have no answer yet.")
        added = _new_columns(table, task, options.get("prefix", ""))
        if file:
            file.check(table, table.rows * task.per_row)
        chosen = None if sample is None else trials.sample_of(table.rows, sample)
        job = _Job(table, task, served, cache, chosen, held.enter_context(closing(Spool())))
        job.ask()
        fetcher = Fetcher(client, cache, task, model, options.get("completion_window", "24h"), _name_of(given))
        fetcher.fetch()
        if table.rows >= MANY_ROWS and chosen is None:
            client.display.say("Joining the answers to their rows.")
        if file and chosen is None:
            file.write(table, added, job.joined(added))
            result: Any = job.summary(fetcher)
        elif chosen is None:
            result = job.collected(added)
            client.display.say(str(job.summary(fetcher)))
        else:
            result = Trial(job.collected(added), job.summary(fetcher), job.estimate(fetcher))
        fetcher.finish()
    return result


def _name_of(table: object) -> str:
    return (PurePath(table).name if isinstance(table, str | os.PathLike) else "") or "table"


def _model(client: "Headrace", name: str, task: Task) -> Model:
    model = client.models.retrieve(name)
    if task.endpoint not in model.endpoints:
        raise UsageError(f"model {quoted(name)} does not serve {task.endpoint}. Use one that does.")
    if not model.fingerprint:
        raise HeadraceError("the stack gives no fingerprint for its models, so no answer could be reused. Upgrade it.")
    return model


def _new_columns(table: Table, task: Task, prefix: str) -> pa.Schema:
    if "error" in map(folded, task.adds.names):
        raise UsageError('--schema has a property "error", and that column says why a row failed. Rename the property.')
    added = pa.schema([field.with_name(prefix + field.name) for field in (*task.adds, pa.field("error", pa.string()))])
    taken = {folded(name): name for name in table.names}
    for name in added.names:
        if folded(name) in taken:
            raise UsageError(
                f"the table has a column {quoted(taken[folded(name)])} already, which would be lost. "
                "Give the new columns a --prefix, as in --prefix model_."
            )
    return added


class _Job:
    def __init__(
        self, table: Table, task: Task, model: Model, cache: Cache, chosen: list[int] | None, slots: Spool[list[Slot]]
    ) -> None:
        self._table, self._task, self._model, self._cache = table, task, model, cache
        self._chosen, self._slots = chosen, slots
        self._rows = self._failed = self._unasked = 0
        self._causes = Causes()
        try:
            shared = to_json([model.id, model.fingerprint, task.endpoint, sorted(task.fields.items())])
        except UnicodeError as error:
            raise UsageError("--set or --schema holds text that is not Unicode. Type it again.") from error
        self._digest, self._room = hashlib.sha256(shared), MAX_LINE_BYTES - len(shared) - 1024

    def ask(self) -> None:
        """Tell the cache what is wanted."""
        for chunk, numbers in self._chunks():
            slots: list[Slot] = []
            self._cache.want(self._noted(chunk, numbers, slots))
            self._slots.append(slots)

    def _noted(self, chunk: Chunk, numbers: Sequence[int], slots: list[Slot]) -> Iterator[tuple[bytes, int, bytes]]:
        """One at a time, since a chunk's images need not fit in memory."""
        for key, request in self._keyed(chunk, numbers):
            slots.append(key)
            if request and isinstance(key, bytes):
                yield key, request.size, request.text

    def _keyed(self, chunk: Chunk, numbers: Sequence[int]) -> Iterator[tuple[Slot, Request | None]]:
        done, per_row = 0, self._task.per_row
        try:
            for request in self._task.requests(chunk, numbers):
                if isinstance(request, RowError):
                    yield str(request), None
                elif len(request.text) > self._room:
                    yield f"limit_exceeded: the request is over {MAX_LINE_BYTES >> 20} MiB. Shorten it.", None
                else:
                    digest = self._digest.copy()
                    digest.update(b"%d %s" % (done % per_row, request.text))
                    yield digest.digest()[:16], request
                done += 1
        except UnicodeError as error:
            raise UsageError(
                f"the prompt for row {numbers[done // per_row]:,} is not Unicode text. Mend it."
            ) from error

    def _chunks(self, *, whole: bool = False) -> Iterator[tuple[Chunk, Sequence[int]]]:
        """The chosen rows, with their numbers in the table, which count from 1."""
        start, most = 0, max(CHUNK_ROWS // self._task.per_row, 1)
        for chunk in self._table.chunks():
            end = start + chunk.rows
            rows: Sequence[int] = range(start, end)
            if self._chosen is not None and not whole:
                rows = self._chosen[bisect_left(self._chosen, start) : bisect_left(self._chosen, end)]
            for some in (rows[first : first + most] for first in range(0, len(rows), most)):
                taken = chunk if len(some) == chunk.rows else chunk.take([row - start for row in some])
                yield taken, [row + 1 for row in some]
            start = end

    def joined(self, added: pa.Schema) -> Iterator[Chunk]:
        per_row = self._task.per_row
        for (chunk, numbers), slots in zip(self._chunks(), self._slots, strict=True):
            if per_row > 1:
                chunk = chunk.take([row for row in range(chunk.rows) for _ in range(per_row)])
            parsed, errors = self._parsed(slots)
            for place, error in enumerate(errors):
                if error:
                    code, _, message = error.partition(": ")
                    self._causes.add(code, message, str(numbers[place // per_row]))
                    self._failed += 1
            self._rows += chunk.rows
            new = [*self._task.columns(parsed), pa.array(errors, pa.string())]
            yield Chunk(chunk.rows, chunk.columns | dict(zip(added.names, new, strict=True)))

    def _parsed(self, slots: list[Slot]) -> tuple[list[Any], list[str | None]]:
        parsed: list[Any] = [None] * len(slots)
        errors: list[str | None] = [None] * len(slots)
        rejected = []
        outcomes = self._cache.outcomes([slot for slot in slots if isinstance(slot, bytes)])
        for place, slot in enumerate(slots):
            if isinstance(slot, str):
                errors[place] = slot
                self._unasked += 1
            elif isinstance(outcome := outcomes.get(slot), bytes):
                try:
                    parsed[place] = self._task.parse(outcome)
                except RowError as error:
                    errors[place] = str(error)
                    rejected.append(slot)
            else:
                errors[place] = outcome or "no_result: its batch has no line for it. Run this again."
        self._cache.reject(rejected)
        return parsed, errors

    def collected(self, added: pa.Schema) -> Any:
        """In memory: a caller's frame as the same kind, and a file as an Arrow table."""
        table, per_row = self._table, self._task.per_row
        schema = added if isinstance(table, Frame) else arrow_schema(table, added)
        whole = pa.concat_tables([schema.empty_table(), *(to_arrow(chunk, schema) for chunk in self.joined(added))])
        if not isinstance(table, Frame):
            return whole
        if self._chosen is None and per_row == 1:
            return table.extended(None, whole)
        rows = range(table.rows) if self._chosen is None else self._chosen
        return table.extended([row for row in rows for _ in range(per_row)], whole)

    def summary(self, fetcher: Fetcher) -> Summary:
        sent = fetcher.sent
        reused = self._rows - self._unasked - sent
        causes = self._causes.commonest()
        return Summary(self._rows, self._failed, sent, reused, self._table.skipped, fetcher.batches, causes)

    def estimate(self, fetcher: Fetcher) -> Estimate:
        answered = self._cache.answered()
        for chunk, numbers in self._chunks(whole=True):
            self._cache.want((key, size, b"") for key, size, _ in self._noted(chunk, numbers, []))
        movable = self._task.movable_size([chunk for chunk, _ in self._chunks()])
        pace = trials.pace_of(fetcher.batches, fetcher.sent)
        return trials.estimate(*self._cache.total(), answered, movable, self._model.price, pace)
