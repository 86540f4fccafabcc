"""What a failure costs a line, and when it has had enough."""

from dataclasses import dataclass, replace
from random import Random

from headrace.domain import results
from headrace.domain.replies import NoReply, Reply
from headrace.worker.policy.jobs import MAX_STRIKES, Job
from headrace.worker.policy.limits import LONGEST_RETRY_AFTER
from headrace.worker.policy.outages import Verdict

MAX_ATTEMPTS = 4
MAX_REBUFFS = 16


@dataclass(frozen=True, slots=True)
class Again:
    after: float | None = None  # seconds; None to rejoin the fresh lines


def after_verdict(job: Job, reply: Reply | NoReply, verdict: Verdict, random: Random) -> results.Result | Again:
    if verdict is Verdict.EXCUSED:
        return Again(0)
    if verdict is Verdict.STRIKE:
        job.mark(replace(job.marks, strikes=job.marks.strikes + 1))
        if job.marks.strikes < MAX_STRIKES:
            return Again()
        message = (
            f"The endpoint went down each of the {MAX_STRIKES} times that this request was in flight. "
            "See the model server's log; a very long prompt or an unusual parameter is the usual cause."
        )
        return results.unanswered(job.id, job.custom_id, "request_crashed_endpoint", message)
    job.mark(replace(job.marks, attempts=job.marks.attempts + 1))
    if job.marks.attempts < MAX_ATTEMPTS:
        job.goes_alone = verdict is Verdict.SHARED_ATTEMPT and job.marks.attempts == MAX_ATTEMPTS - 1
        return Again(random.uniform(0.25, 0.75) * 3 ** (job.marks.attempts - 1))
    return _last_word(job, reply)


def after_overload(job: Job, reply: Reply, now: float, random: Random, *, others_pass: bool) -> results.Result | Again:
    """Overload costs nothing, unless it keeps hitting this line while lines sent after it get through."""
    if others_pass:
        job.mark(replace(job.marks, rebuffs=job.marks.rebuffs + 1))
    job.refusals, job.refused_at = job.refusals + 1, now
    if job.marks.rebuffs >= MAX_REBUFFS:
        return _last_word(job, reply)
    backoff = random.uniform(0.5, 1) * min(0.025 * 2 ** min(job.refusals, 8), 3)
    return Again(max(min(reply.retry_after or 0, LONGEST_RETRY_AFTER), backoff))


def _last_word(job: Job, reply: Reply | NoReply) -> results.Result:
    if isinstance(reply, Reply):
        return results.refused(job.id, job.custom_id, job.request_id, reply)
    if reply.cause == "timeout":
        code, fix = "request_timeout", "Lower the line's max_tokens, or raise the model's request_timeout_seconds."
    else:
        code, fix = "connection_error", "The endpoint passed its checks meanwhile; see the model server's log."
    message = f"No reply in {MAX_ATTEMPTS} attempts: {reply.detail.rstrip('.')}. {fix}"
    return results.unanswered(job.id, job.custom_id, code, message)
