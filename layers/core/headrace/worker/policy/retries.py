"""What a failure costs a line, and when it has had enough."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

from headrace.domain import results
from headrace.domain.replies import NoReply, Reply
from headrace.domain.shards import Marks
from headrace.worker.policy.failures import Failure, Kind
from headrace.worker.policy.jobs import Job
from headrace.worker.policy.outages import LONGEST_RETRY_AFTER, Verdict

MAX_ATTEMPTS = 4
MAX_REBUFFS = 16


@dataclass(frozen=True, slots=True)
class Again:
    after: float | None = None  # seconds; None to rejoin the fresh lines


Outcome = results.Result | Again


def after_verdict(
    job: Job, failure: Failure, verdict: Verdict, convicts: Callable[[Marks], bool], now: float, random: Random
) -> Outcome:
    if verdict is Verdict.EXCUSED:
        return Again()
    if verdict in (Verdict.STRIKE, Verdict.LONE_STRIKE):
        return _after_strike(job, verdict is Verdict.LONE_STRIKE, convicts, now)
    if failure.kind is Kind.OVERLOAD:
        return _after_overload(job, failure, verdict is not Verdict.SERVER_FULL, random)
    job.mark(replace(job.marks, attempts=job.marks.attempts + 1))
    # A 400 is final, unless a paused host may have come back just before the check. Then it is asked once more.
    is_final = failure.kind is Kind.REFUSED and (verdict is Verdict.ITS_OWN or job.was_refused)
    if is_final or job.marks.attempts >= MAX_ATTEMPTS:
        return _last_word(job, failure)
    job.was_refused |= failure.kind is Kind.REFUSED
    return Again(random.uniform(0.25, 0.75) * 3 ** (job.marks.attempts - 1))


def _after_strike(job: Job, alone: bool, convicts: Callable[[Marks], bool], now: float) -> Outcome:
    marks = job.marks
    job.mark(replace(marks, strikes=marks.strikes + 1, lone_strikes=marks.lone_strikes + alone, struck_at=int(now)))
    if not (alone and convicts(job.marks)):
        return Again()
    message = (
        f"The server went down {job.marks.strikes} times while this request was in flight, "
        f"{job.marks.lone_strikes} of them with no other request. "
        "See the server's log; a very long prompt or an unusual parameter is the usual cause."
    )
    return results.unanswered(job.id, job.custom_id, "request_crashed_endpoint", message)


def _after_overload(job: Job, failure: Failure, others_pass: bool, random: Random) -> Outcome:
    """Overload costs nothing, unless it keeps hitting this line while others get through."""
    if others_pass:
        job.mark(replace(job.marks, rebuffs=job.marks.rebuffs + 1))
    job.overloads += 1
    if job.marks.rebuffs >= MAX_REBUFFS:
        return _last_word(job, failure)
    asked = failure.reply.retry_after if isinstance(failure.reply, Reply) else None
    backoff = random.uniform(0.5, 1) * min(0.025 * 2 ** min(job.overloads, 8), 3)
    return Again(max(min(asked or 0, LONGEST_RETRY_AFTER), backoff))


def _last_word(job: Job, failure: Failure) -> results.Result:
    reply = failure.reply
    if isinstance(reply, NoReply):
        if reply.cause == "timeout":
            code, fix = "request_timeout", "Lower the line's max_tokens, or raise the model's request_timeout_seconds."
        else:
            code, fix = "connection_error", "The endpoint passed its checks meanwhile; see the model server's log."
        message = f"No reply in {MAX_ATTEMPTS} attempts: {reply.detail.rstrip('.')}. {fix}"
        return results.unanswered(job.id, job.custom_id, code, message)
    if failure.kind is Kind.INVALID:
        return results.invalid(job.id, job.custom_id, job.request_id, reply, failure.flaw)
    return results.refused(job.id, job.custom_id, job.request_id, reply)
