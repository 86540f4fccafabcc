"""The Split step: it validates a batch's input, and sorts all of it by prompt into shards."""

from dataclasses import replace

from headrace.aws.stack import Stack
from headrace.batches.planning import cuts, duplicates, order, scan, shards, validate
from headrace.batches.planning.job import Rejected, Splitting
from headrace.batches.stages import Call, StageCode, run_stages
from headrace.batches.steps import change_batch
from headrace.domain.batches import Batch
from headrace.domain.faults import Unreadable
from headrace.domain.models import ENDPOINTS
from headrace.domain.outcomes import DONE, Outcome
from headrace.domain.plans import Offer, Part, Plan
from headrace.domain.registrations import ModelEntry
from headrace.owners.access import models_for

STAGES = [
    StageCode(scan.begin, scan.scan),
    StageCode(validate.begin, validate.validate),
    StageCode(duplicates.begin, duplicates.find),
    StageCode(order.begin, order.order),
    StageCode(shards.begin, shards.write),
    StageCode(cuts.begin, cuts.write),
]


def split(stack: Stack, batch: Batch, call: Call) -> Outcome:
    if batch.long_step != "split":
        return DONE
    if stack.now() >= batch.deadline:
        change_batch(stack, batch, lambda latest: latest.expire_unstarted(stack.now()))
        return DONE
    if batch.plan is None:
        fresh = Plan({entry.name: _offer(entry) for entry in models_for(stack, batch.owner)})
        latest = change_batch(stack, batch, lambda latest: latest.begin_plan(fresh))
        if latest.long_step != "split" or latest.run != batch.run:
            return DONE
        batch = replace(batch, plan=latest.plan)
    job = Splitting(stack, batch, min(call.stop_at, batch.deadline))
    try:
        return run_stages(job, STAGES, _finish, call)
    except Rejected as rejection:
        faults = rejection.faults
    except Unreadable as error:
        faults = [error.fault]
    job.end(lambda latest: latest.reject(faults, stack.now()))
    return DONE


def _offer(entry: ModelEntry) -> Offer:
    if entry.problem:  # its lines pass here, so that the model's check can give their batch the real cause
        return Offer(list(ENDPOINTS), 1)
    return Offer(list(entry.model.endpoints), 1 if entry.model.is_auto else entry.model.lanes)


def _finish(job: Splitting) -> None:
    outline, parts = job.outline, job.scratch.get("parts", list[Part])
    skipped = sum(span.requests for span in outline.spans) - sum(part.lines for part in parts)
    plan = Plan({}, len(outline.spans), parts, skipped)
    job.end(lambda batch: batch.finish_plan(plan, outline.endpoint, job.stack.now()))
