"""The lines that a worker holds: it claims them ahead of need, and flushes their results off the request loop."""

import asyncio
import itertools
from dataclasses import replace

from headrace.aws.clients import AWS_ERRORS
from headrace.aws.dynamodb import Missing
from headrace.aws.stack import Stack
from headrace.domain.backlogs import Backlog
from headrace.domain.leases import extended, is_safe
from headrace.domain.results import Tally
from headrace.domain.shards import bits
from headrace.telemetry import logger
from headrace.worker import claims
from headrace.worker.meter import Meter
from headrace.worker.policy.holdings import Holdings
from headrace.worker.policy.jobs import Holding
from headrace.worker.sender import Sender

AT_ONCE = 8  # claims, and flushes; threads must be left for the lane's renewal


class ClaimBuffer:
    def __init__(self, stack: Stack, worker: str, holdings: Holdings, sender: Sender, meter: Meter) -> None:
        self._stack, self._holdings, self._sender, self._meter = stack, holdings, sender, meter
        self._tokens = (f"{worker}.{n}" for n in itertools.count())
        self._claiming, self._flushing = asyncio.Semaphore(AT_ONCE), asyncio.Semaphore(AT_ONCE)

    async def claim(self, backlogs: list[Backlog]) -> bool:
        """Claim a shard of each backlog, as far as memory allows. Says whether any line was gained."""
        return any(await asyncio.gather(*map(self._claim, backlogs)))

    async def flush(self) -> bool:
        """Write what is new, and renew the claims that need it. Says whether all went well."""
        now = self._stack.now()
        due = [h for h in self._holdings if h.has_news or extended(h.claim.until, now) != h.claim.until]
        return all(await asyncio.gather(*map(self._flush, due)))

    async def _claim(self, backlog: Backlog) -> bool:
        async with self._claiming:
            if self._holdings.has_all_of(backlog) or not self._holdings.has_memory_for(backlog.owner):
                return False
            try:
                claimed = await asyncio.to_thread(claims.claim_lines, self._stack, backlog, next(self._tokens))
            except (*AWS_ERRORS, Missing) as error:
                logger.warning("A claim failed", batch_id=backlog.batch_id, error=str(error))
                return False
        if claimed:
            holding, jobs = claimed
            self._holdings.add(holding)
            self._sender.queue(jobs)
            logger.info("Lines claimed", batch_id=backlog.batch_id, shard=holding.shard, lines=len(jobs))
        return claimed is not None

    async def _flush(self, holding: Holding) -> bool:
        async with self._flushing:
            if not is_safe(holding.claim.until, self._stack.now()):
                self._drop(holding, "it could not be renewed in time")
                return False
            holding.flushes += 1
            flush = claims.Flush(
                holding, holding.flushes, dict(holding.results), dict(holding.marks), holding.unfinished
            )
            try:
                return await self._write(flush)
            except AWS_ERRORS as error:
                logger.warning("A commit failed", batch_id=holding.backlog.batch_id, error=str(error))
            except Missing:
                self._drop(holding, "its batch has ended")
            return False

    async def _write(self, flush: claims.Flush) -> bool:
        holding, stored = flush.holding, True
        try:
            if flush.results:
                await asyncio.to_thread(claims.store_rows, self._stack, flush)
        except AWS_ERRORS as error:
            # Keep the answers, and the claim on their lines, for the next flush.
            logger.warning("Results could not be stored yet", batch_id=holding.backlog.batch_id, error=str(error))
            flush, stored = replace(flush, results={}, keep=flush.keep | bits(flush.results)), False
        claim = await asyncio.to_thread(claims.commit, self._stack, flush)
        holding.flushed(flush.results, flush.marks)
        self._meter.stored(sum((result.tally for result in flush.results.values()), Tally()))
        if claim:
            holding.claim = claim
        elif flush.keep:
            self._drop(holding, "another worker has taken it")
        else:
            self._holdings.remove(holding)
        return stored

    def _drop(self, holding: Holding, reason: str) -> None:
        logger.warning("A claim is lost", batch_id=holding.backlog.batch_id, shard=holding.shard, reason=reason)
        self._sender.abort(lambda job: job.holding is holding)
        self._holdings.remove(holding)
