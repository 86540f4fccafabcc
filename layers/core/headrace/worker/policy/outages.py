"""Whose fault a failure is: the line's, or the endpoint's.

A failed line waits, keeping its slot, until a check or a later line's success shows the endpoint to be well.
Then the failure costs it an attempt. If the check fails there is an outage, which costs no attempt.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from headrace.domain.replies import NoReply, Reply, Trouble
from headrace.worker.policy.jobs import Job

SLOWEST_CHECKS = 4.0


class Verdict(Enum):
    ATTEMPT = auto()
    SHARED_ATTEMPT = auto()  # others failed with it, as when an engine dies and is back before the check ends
    STRIKE = auto()  # it was in flight when the endpoint went down, and may be why
    EXCUSED = auto()


@dataclass(frozen=True, slots=True)
class Doubt:
    job: Job
    reply: Reply | NoReply
    at: float

    @property
    def timed_out(self) -> bool:
        return isinstance(self.reply, NoReply) and self.reply.cause == "timeout"


class OutageDetector:
    def __init__(self, *, verified: bool, trouble: Trouble | None = None) -> None:
        self.doubts: list[Doubt] = []
        self.trouble = trouble
        self.healthy_at = 0.0
        self.proven_at = -math.inf  # when the latest call that succeeded was sent
        self.verified = verified
        self._check_began: float | None = None
        self._check_after = 0.0
        self._cleared_at = -math.inf  # failures before this were not the endpoint's
        self._together_at = -math.inf  # when a line last failed beside another
        self._wants_proof = False
        self._failed_checks = 0

    @property
    def paused(self) -> bool:
        return self.trouble is not None or not self.verified

    @property
    def slots(self) -> int:
        """A check borrows the slot of a line that waits for it."""
        return max(len(self.doubts), self._check_began is not None)

    def check_due_at(self) -> float:
        wanted = self._check_began is None and (self.paused or self.doubts or self._wants_proof)
        return self._check_after if wanted else math.inf

    def moved(self) -> None:
        """The model has a new address. Nothing goes there before a check, as some servers answer to any name."""
        self.verified, self._check_after = False, 0.0

    def answered(self, sent_at: float, now: float) -> None:
        self.healthy_at, self.proven_at = now, max(self.proven_at, sent_at)
        self._cleared_at = max(self._cleared_at, sent_at)

    def ask_for_proof(self) -> None:
        self._wants_proof = True

    def doubt(self, job: Job, reply: Reply | NoReply, now: float) -> None:
        if self.doubts:
            self._together_at = now
        self.doubts.append(Doubt(job, reply, now))

    def withdraw(self, unwanted: Callable[[Job], bool]) -> list[Job]:
        withdrawn = [doubt.job for doubt in self.doubts if unwanted(doubt.job)]
        self.doubts = [doubt for doubt in self.doubts if not unwanted(doubt.job)]
        return withdrawn

    def check_begins(self, now: float) -> None:
        self._check_began, self._wants_proof = now, False

    def check_abandoned(self) -> None:
        self._check_began = None

    def check_ended(self, trouble: Trouble | None, now: float) -> None:
        began, self._check_began = self._check_began or now, None
        if trouble and not self.paused and self._is_only_busy(trouble, began):
            self._cleared_at = max(self._cleared_at, began)
        elif trouble is None:
            self.answered(began, now)
            self.trouble, self.verified, self._failed_checks, self._check_after = None, True, 0, 0.0
        else:
            self.trouble = trouble
            self._check_after = began + min(0.5 * 2 ** min(self._failed_checks, 8), SLOWEST_CHECKS)
            self._failed_checks += 1

    def verdicts(self) -> list[tuple[Doubt, Verdict]]:
        """Take out the doubts that can be settled."""
        if self.trouble:
            settled = [(doubt, _verdict_in_outage(doubt, self.trouble)) for doubt in self.doubts]
        else:
            cleared = [doubt for doubt in self.doubts if doubt.at <= self._cleared_at]
            settled = [(doubt, self._verdict_when_well(doubt)) for doubt in cleared]
        del self.doubts[: len(settled)]  # they stand in order of time
        return settled

    def _verdict_when_well(self, doubt: Doubt) -> Verdict:
        return (
            Verdict.SHARED_ATTEMPT
            if doubt.job.sent_at <= self._together_at and not doubt.timed_out
            else Verdict.ATTEMPT
        )

    def _is_only_busy(self, trouble: Trouble, began: float) -> bool:
        if trouble.cause == "timeout":
            return self.healthy_at > began
        return trouble.cause == "overload" or (trouble.cause == "server" and self.proven_at > began)


def _verdict_in_outage(doubt: Doubt, trouble: Trouble) -> Verdict:
    if doubt.timed_out:
        return Verdict.SHARED_ATTEMPT  # a long queue fails a check as a hung engine does, and is no crash
    reply = doubt.reply
    reached_engine = reply.delivered if isinstance(reply, NoReply) else reply.status not in (401, 403, 404)
    return Verdict.STRIKE if reached_engine and trouble.cause not in ("key", "name") else Verdict.EXCUSED
