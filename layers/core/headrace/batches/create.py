"""Creating a batch, for an S3 upload or for the API."""

from dataclasses import dataclass, field, replace
from typing import Self

from headrace.aws.stack import Stack
from headrace.domain.batches import Batch, window_seconds
from headrace.domain.files import File, Location
from headrace.domain.line_options import LineOptions
from headrace.domain.owners import Roster
from headrace.domain.steering import Controls


@dataclass(frozen=True)
class Options:
    endpoint: str | None = None
    completion_window: str = "24h"
    metadata: dict[str, str] | None = None
    skip_invalid: bool = False
    output_seconds: int | None = None
    output_prefix: str | None = None
    priority: int = 0
    lines: LineOptions = field(default_factory=LineOptions)
    warnings: tuple[str, ...] = ()

    def warning(self, *sentences: str) -> Self:
        return replace(self, warnings=self.warnings + sentences)


def new_batch(stack: Stack, batch_id: str, file: File, options: Options) -> Batch:
    batch = batch_of(stack, batch_id, file.owner, (file.id, file.location, file.size), options)
    batch.input_name = file.filename
    return batch


def open_batch(stack: Stack, batch: Batch) -> Batch:
    """Store the batch and start its execution. Opening the same id again returns the first.

    Raises TooManyBatches. The roster comes first, so that the sweeper finishes whatever a crash leaves.
    """
    stored = stack.state.get(batch.key)
    if stored is None:
        stack.state.upsert(Roster(batch.owner), lambda r: r.enter(batch.id, stack.now(), even_if_full=batch.ended))
        if batch.priority:
            stack.state.upsert(Controls(batch.owner), lambda controls: controls.prioritize(batch.id, batch.priority))
        stored = stack.state.create(batch)
    if stored.retry_of:
        stack.state.change(Batch.at(stored.retry_of), lambda parent: parent.note_retry(batch.id))
    start_execution(stack, stored)
    return stored


def start_execution(stack: Stack, batch: Batch) -> None:
    stack.batch_machine.start(batch.execution_name, {"batch_id": batch.id, "run": batch.run})


def batch_of(stack: Stack, batch_id: str, owner: str, source: tuple[str, Location, int], options: Options) -> Batch:
    now, retention = stack.now(), stack.settings.retention_seconds
    file_id, location, size = source
    return Batch(
        id=batch_id,
        owner=owner,
        input_file_id=file_id,
        input=location,
        input_size=size,
        endpoint=options.endpoint,
        completion_window=options.completion_window,
        created_at=now,
        deadline=int(now) + window_seconds(options.completion_window),
        keep_until=int(now) + retention,
        output_prefix=options.output_prefix or f"owners/{owner}/batches/{batch_id}",
        output_seconds=min(options.output_seconds or retention, retention),
        metadata=options.metadata,
        skip_invalid=options.skip_invalid,
        priority=options.priority,
        line_options=options.lines,
        warnings=list(options.warnings),
    )
