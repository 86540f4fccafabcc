"""The assembler: one for all three endings. It writes the result files and publishes them, and it resumes."""

from dataclasses import replace
from functools import partial

from headrace.aws.multipart import Writer, part_size_for
from headrace.aws.read_ahead import read_ahead
from headrace.aws.stack import Stack
from headrace.batches.metering import settle_usage
from headrace.batches.progress import live_tally
from headrace.batches.read_results import final_entries
from headrace.batches.steps import change_batch
from headrace.domain.backlogs import Backlog
from headrace.domain.batches import Assembly, Batch
from headrace.domain.files import File, Location
from headrace.domain.ids import derived_id
from headrace.domain.outcomes import DONE, Outcome
from headrace.domain.plans import Plan
from headrace.domain.results import Tally
from headrace.domain.shards import Shard

CHECKPOINT_SECONDS = 60
CUTS_AT_ONCE = 4
UNSENT_LINE_BYTES = 800  # at most, about


def assemble(stack: Stack, batch: Batch, stop_at: float) -> Outcome:
    if batch.ended or batch.ending is None:
        return DONE
    if not batch.started or batch.plan is None:
        change_batch(stack, batch, lambda latest: latest.publish(Tally(), None, None, stack.now()))
        return DONE
    assembly = batch.assembly or _seal(stack, batch, batch.plan)
    if assembly is None:
        return Outcome(again=True, seconds=1)
    return _write(stack, batch, batch.plan, assembly, stop_at)


def _seal(stack: Stack, batch: Batch, plan: Plan) -> Assembly | None:
    """Stop the workers. Once each has flushed and let go, or its claim has lapsed, the results are final."""
    backlogs = [stack.state.upsert(blank, Backlog.stop) for blank in batch.backlogs()]
    shards = [
        stack.state.change(Shard.at(backlog.shard_id(number)), lambda shard: shard.seal(stack.now()))
        for backlog in backlogs
        for number in backlog.open
    ]
    if not all(shard.sealed for shard in shards):
        return None
    settle_usage(stack, batch)
    tally = live_tally(stack, batch, backlogs)
    return Assembly(part_size_for(tally.size + (plan.requests - tally.completed) * UNSENT_LINE_BYTES), tally)


def _write(stack: Stack, batch: Batch, plan: Plan, assembly: Assembly, stop_at: float) -> Outcome:
    tails = stack.batch_objects.tails(batch.id, assembly.cuts) if assembly.cuts else (b"", b"")
    output, errors = (
        Writer(stack.objects, _location(stack, batch, name), assembly.part_size, draft, tail)
        for name, draft, tail in zip(("output", "errors"), (assembly.output, assembly.errors), tails, strict=True)
    )
    saved, checkpoint_at = assembly.cuts, min(stack.now() + CHECKPOINT_SECONDS, stop_at)
    for entries in read_ahead(partial(final_entries, stack, batch), range(saved, plan.cuts), CUTS_AT_ONCE):
        for entry in entries:
            writer = errors if entry.failed else output
            writer.write(entry.text)
            writer.draft.lines += 1
        assembly.cuts += 1
        # A multipart upload is gone once it is completed, so no checkpoint from before its last line may remain.
        is_last_of_many = assembly.cuts == plan.cuts and saved > 0
        if stack.now() >= checkpoint_at or is_last_of_many:
            stack.batch_objects.put_tails(batch.id, assembly.cuts, bytes(output.tail), bytes(errors.tail))
            if not _checkpoint(stack, batch, assembly, saved) or stack.now() >= stop_at:
                return Outcome(again=True)
            saved, checkpoint_at = assembly.cuts, min(stack.now() + CHECKPOINT_SECONDS, stop_at)
    file_ids = _close(stack, batch, output, "output"), _close(stack, batch, errors, "error")
    tally = replace(assembly.tally, completed=output.draft.lines, failed=errors.draft.lines)
    change_batch(stack, batch, lambda latest: latest.publish(tally, *file_ids, stack.now()))
    return DONE


def _checkpoint(stack: Stack, batch: Batch, assembly: Assembly, saved: int) -> bool:
    return change_batch(stack, batch, lambda latest: latest.save_assembly(assembly, saved)).assembly == assembly


def _location(stack: Stack, batch: Batch, name: str) -> Location:
    return Location(stack.settings.output_bucket, f"{batch.output_prefix}/{name}.jsonl")


def _close(stack: Stack, batch: Batch, writer: Writer, kind: str) -> str | None:
    if not writer.draft.lines:
        return None
    writer.close()
    now = stack.now()
    file = File(
        id=derived_id("file-", batch.id, kind),
        owner=batch.owner,
        filename=f"{batch.id}_{kind}.jsonl",
        purpose="batch_output",
        size=writer.draft.size,
        location=writer.location,
        created_at=now,
        expires_at=int(now) + batch.output_seconds,
    )
    return stack.state.create(file).id
