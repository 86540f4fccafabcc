"""The input of a retry: the lines of an ended batch that are to be asked again, written out again as JSONL."""

from collections.abc import Iterator
from functools import partial

import msgspec

from headrace.aws.read_ahead import read_ahead
from headrace.aws.stack import Stack
from headrace.batches.contents import Contents
from headrace.domain.batches import Batch
from headrace.domain.plans import Cut, Placed
from headrace.domain.results import is_truncated
from headrace.inputs.encodings import past


def lines_to_retry(stack: Stack, batch_id: str, offset: int, *, truncated: bool) -> Iterator[bytes]:
    """Chunks from byte `offset` on, like a file's."""
    batch = stack.state.need(Batch.at(batch_id))
    cuts = range(batch.plan.cuts if batch.plan else 0)
    of_cut = partial(_of_cut, stack, batch, Contents(stack, batch_id), truncated)
    yield from past(offset, read_ahead(of_cut, cuts, 8))


def _of_cut(stack: Stack, batch: Batch, contents: Contents, truncated: bool, number: int) -> bytes:
    cut = stack.batch_objects.cut(batch.id, number)
    contents.look_up(cut.lines)
    wanted = [line for line in cut.lines if contents.has_failed(line) or not contents.is_done(line)]
    if truncated:
        wanted += _truncated(batch, contents, cut)
    # A skipped line gets another chance if it has an id of its own: its model may have been registered since.
    lines = {skipped.number: skipped.raw for skipped in cut.skipped if skipped.custom_id is not None}
    bodies = stack.batch_objects.bodies(batch.id, cut) if wanted else {}
    for line in wanted:
        body = msgspec.Raw(bodies[line.number])
        request = {"custom_id": line.custom_id, "method": "POST", "url": batch.endpoint, "body": body}
        lines[line.number] = msgspec.json.encode(request)
    return b"".join(lines[line] + b"\n" for line in sorted(lines))


def _truncated(batch: Batch, contents: Contents, cut: Cut) -> list[Placed]:
    """A shard's record only counts them, so its answers are read again."""
    answered = (line for line in cut.lines if contents.is_done(line) and not contents.has_failed(line))
    lines = [line for line in answered if contents.shard(line).tally.truncated]
    texts = zip(lines, contents.results(lines), strict=True)
    return [line for line, text in texts if is_truncated(batch.endpoint or "", text)]
