"""The input of a retry: the lines of an ended batch that are to be asked again, written out again as JSONL."""

from collections.abc import Iterator
from functools import partial

import msgspec

from headrace.aws.read_ahead import read_ahead
from headrace.aws.stack import Stack
from headrace.domain.batches import Batch
from headrace.domain.results import is_truncated
from headrace.domain.shards import Shard, bits, positions
from headrace.inputs.encodings import past


def lines_to_retry(stack: Stack, batch_id: str, offset: int, *, truncated: bool) -> Iterator[bytes]:
    """Chunks from byte `offset` on, like a file's."""
    batch = stack.state.need(Batch.at(batch_id))
    cuts = range(batch.plan.cuts if batch.plan else 0)
    yield from past(offset, read_ahead(partial(_of_cut, stack, batch, truncated), cuts, 12))


def _of_cut(stack: Stack, batch: Batch, truncated: bool, number: int) -> bytes:
    cut = stack.batch_objects.cut(batch.id, number)
    # A skipped line gets another chance if it has an id of its own: its model may have been registered since.
    lines = {skipped.number: skipped.raw for skipped in cut.skipped if skipped.custom_id is not None}
    for shard in map(stack.state.need, map(Shard.at, cut.shards)):
        wanted = ((1 << shard.size) - 1) & ~(shard.done & ~shard.failed)
        if truncated and shard.tally.truncated:
            wanted |= _truncated(stack, batch, shard)
        content = stack.batch_objects.shard(shard.id).lines if wanted else []
        for position in positions(wanted):
            line, custom_id, body = content[position]
            request = {"custom_id": custom_id, "method": "POST", "url": batch.endpoint, "body": msgspec.Raw(body)}
            lines[line] = msgspec.json.encode(request)
    return b"".join(lines[line] + b"\n" for line in sorted(lines))


def _truncated(stack: Stack, batch: Batch, shard: Shard) -> int:
    """The shard's record only counts them, so its answers are read again."""
    stored = zip(positions(shard.done), stack.rows.texts(shard), strict=True)
    endpoint = batch.endpoint or ""
    return bits(at for at, text in stored if not shard.failed >> at & 1 and is_truncated(endpoint, text))
