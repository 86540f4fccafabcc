"""A shard's lines on their way to a worker, and their results on the way back."""

from collections.abc import Mapping

from headrace.aws.stack import Stack
from headrace.domain.backlogs import Backlog
from headrace.domain.ordering import Sortable, sending_order
from headrace.domain.plans import Place, ShardLine
from headrace.domain.prompts import key_and_answer
from headrace.domain.results import result_id
from headrace.domain.shards import positions


def read_lines(stack: Stack, backlog: Backlog, shard: int, wanted: int) -> list[ShardLine]:
    """The lines whose bits are set in `wanted`, in the order to send them. Raises Gone."""
    content, lines = stack.batch_objects.shard(backlog.shard_id(shard)), []
    for turn in sending_order(_sortable(position, content.lines[position][2]) for position in positions(wanted)):
        number, custom_id, body = content.lines[turn.number]
        line_id = result_id(backlog.batch_id, content.cut, number)
        lines.append(ShardLine(Place(turn.number, content.cut, number), line_id, custom_id, body, turn.shared))
    return lines


def _sortable(position: int, body: bytes) -> Sortable:
    key, answer = key_and_answer(b'{"body":%b}' % body)
    return Sortable(key, position, answer, len(body))


def store_results(
    stack: Stack, backlog: Backlog, shard: int, epoch: int, flush: int, texts: Mapping[Place, bytes]
) -> None:
    """Store result lines under a claim's epoch. They count only once the shard's record says so."""
    by_position = {place.position: text for place, text in texts.items()}
    stack.rows.put(backlog.shard_id(shard), epoch, flush, by_position, backlog.keep_until)
