"""A shard's lines on their way to a worker."""

import sys

from headrace.aws.stack import Stack
from headrace.domain.backlogs import Backlog
from headrace.domain.ordering import Sortable, sending_order
from headrace.domain.plans import ShardLine, ShardLines
from headrace.domain.prompts import key_and_answer
from headrace.domain.results import result_id


def read_lines(stack: Stack, backlog: Backlog, shard: int, wanted: int) -> list[ShardLine]:
    """The lines whose bits are set in `wanted`, in the order to send them. Raises Gone."""
    content = stack.batch_objects.shard(backlog.shard_id(shard))
    lines: list[ShardLine] = []
    shared = 0
    for position, with_previous in content.order or _order_of(content):
        shared = min(shared, with_previous)  # across the lines that are left out
        if wanted >> position & 1:
            number, custom_id, body = content.lines[position]
            line_id = result_id(backlog.batch_id, content.cut, number)
            lines.append(ShardLine(position, line_id, custom_id, body, shared))
            shared = sys.maxsize
    return lines


def _order_of(content: ShardLines) -> list[tuple[int, int]]:
    """For a shard from before the whole file was sorted."""
    described = (key_and_answer(b'{"body":%b}' % line.body) for line in content.lines)
    turns = sending_order(Sortable(key, position, answer, 0) for position, (key, answer) in enumerate(described))
    return [(turn.number, turn.shared) for turn in turns]
