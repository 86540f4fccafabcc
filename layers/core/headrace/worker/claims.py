"""A worker's dealings with the table over shards: claiming lines, and flushing their results. All of it blocks."""

from dataclasses import dataclass

from headrace.aws.reads import open_shards
from headrace.aws.s3 import Gone
from headrace.aws.stack import Stack
from headrace.batches.lifecycle import give_up
from headrace.batches.shard_lines import read_lines
from headrace.domain.backlogs import Backlog
from headrace.domain.batches import Batch
from headrace.domain.results import Result
from headrace.domain.shards import Claim, Marks, Shard
from headrace.worker.policy.jobs import Holding, Job


def claim_lines(stack: Stack, backlog: Backlog, token: str) -> tuple[Holding, list[Job]] | None:
    """Claim the free lines of one shard: what another worker left, if there is any, or else a new shard."""
    for number, shard in zip(backlog.open, open_shards(stack, [backlog]), strict=False):
        if shard.finished:  # its worker died before it could close it
            close_shard(stack, backlog, number, shard)
        elif shard.free_lines(stack.now()) and (claimed := _claim(stack, backlog, number, token)):
            return claimed
    if backlog.opened == backlog.shards:
        return None
    # The batch has the last word: a backlog that was made just as it was cancelled has not been stopped.
    if stack.state.need(Batch.at(backlog.batch_id)).status != "in_progress":
        stack.state.change(backlog.key, Backlog.stop)
        return None
    backlog = stack.state.change(backlog.key, lambda latest: latest.open_shard(stack.now()))
    return _claim(stack, backlog, backlog.open[-1], token) if backlog.open and not backlog.stopped else None


def _claim(stack: Stack, backlog: Backlog, number: int, token: str) -> tuple[Holding, list[Job]] | None:
    shard = stack.state.change(Shard.at(backlog.shard_id(number)), lambda latest: latest.claim(token, stack.now()))
    claim = shard.claims.get(token)
    if claim is None:
        return None
    try:
        lines = read_lines(stack, backlog, number, claim.lines)
    except Gone as error:
        give_up(stack, stack.state.need(Batch.at(backlog.batch_id)), str(error))
        return None
    holding = Holding(backlog, number, token, claim, claim.lines)
    return holding, holding.jobs(shard, lines)


@dataclass(frozen=True)
class Flush:
    """A holding at one moment. The request loop goes on changing the holding while this is written."""

    holding: Holding
    number: int
    results: dict[int, Result]
    marks: dict[int, Marks]
    keep: int


def store_rows(stack: Stack, flush: Flush) -> None:
    holding = flush.holding
    texts = {position: result.text for position, result in flush.results.items()}
    stack.rows.put(holding.shard_id, holding.claim.epoch, flush.number, texts, holding.backlog.keep_until)


def commit(stack: Stack, flush: Flush) -> Claim | None:
    """Make the stored rows count. Returns what is left of the claim."""
    holding = flush.holding
    stored = {position: result.tally for position, result in flush.results.items()}
    shard = stack.state.change(
        Shard.at(holding.shard_id),
        lambda latest: latest.settle(holding.token, stored, flush.marks, flush.keep, stack.now()),
    )
    if shard.finished:
        close_shard(stack, holding.backlog, holding.shard, shard)
    return shard.claims.get(holding.token)


def close_shard(stack: Stack, backlog: Backlog, number: int, shard: Shard) -> None:
    backlog = stack.state.change(backlog.key, lambda latest: latest.close_shard(number, shard))
    if backlog.finished:
        stack.batch_machine.resume(stack.state.need(Batch.at(backlog.batch_id)).token)
