"""The Assemble step, one for all three endings: it sorts the results back into input order, and publishes the files."""

from dataclasses import replace

from headrace.aws.stack import Stack
from headrace.batches import gather, result_files
from headrace.batches.gather import Assembling
from headrace.batches.metering import settle_usage
from headrace.batches.result_files import Blueprint
from headrace.batches.stages import Call, StageCode, run_stages
from headrace.batches.steps import change_batch
from headrace.domain.backlogs import Backlog
from headrace.domain.batches import Batch
from headrace.domain.outcomes import DONE, Outcome
from headrace.domain.results import Tally
from headrace.domain.shards import Shard

STAGES = [StageCode(gather.begin, gather.gather), StageCode(result_files.begin, result_files.write)]


def assemble(stack: Stack, batch: Batch, call: Call) -> Outcome:
    if batch.long_step != "assemble":
        return DONE
    if not batch.started:
        change_batch(stack, batch, lambda latest: latest.publish(Tally(), None, None, stack.now()))
        return DONE
    job = Assembling(stack, batch, call.stop_at)
    if job.stage is None:
        if not _seal(stack, batch):
            return Outcome(again=True, seconds=1)
        settle_usage(stack, batch)
    return run_stages(job, STAGES, _publish, call)


def _seal(stack: Stack, batch: Batch) -> bool:
    """Stop the workers. Once each has flushed and let go, or its claim has lapsed, the results are final."""
    backlogs = [stack.state.upsert(blank, Backlog.stop) for blank in batch.backlogs()]
    shards = [
        stack.state.change(Shard.at(backlog.shard_id(number)), lambda shard: shard.seal(stack.now()))
        for backlog in backlogs
        for number in backlog.open
    ]
    return all(shard.sealed for shard in shards)


def _publish(job: Assembling) -> None:
    blueprint = job.scratch.get("blueprint", Blueprint)
    output, errors = result_files.close(job, blueprint, 0), result_files.close(job, blueprint, 1)
    tally = replace(job.tally, completed=blueprint.lines[0], failed=blueprint.lines[1])
    job.end(lambda batch: batch.publish(tally, output, errors, job.stack.now()))
