"""Batches as a caller may see them."""

from collections.abc import Iterable, Iterator

from headrace.aws.stack import Stack
from headrace.batches.progress import Survey
from headrace.domain.batch_view import BatchObject
from headrace.domain.batches import Batch
from headrace.owners.access import Caller

_QUOTING_NO_LINE = ("model_unavailable", "internal_error")


def view_of(stack: Stack, caller: Caller, batch: Batch) -> BatchObject:
    return next(views_of(stack, caller, [batch]))


def views_of(stack: Stack, caller: Caller, batches: Iterable[Batch]) -> Iterator[BatchObject]:
    views = map(Survey(stack).describe, batches)
    return map(_without_content, views) if caller.is_operator else views


def _without_content(view: BatchObject) -> BatchObject:
    """A file's faults quote its lines."""
    for error in view.errors.data if view.errors else []:
        if error.code not in _QUOTING_NO_LINE:
            place = f"line {error.line}: " if error.line else ""
            error.message, error.param = f"{place}{error.code}. Only the batch's owner can read the details.", None
    return view
