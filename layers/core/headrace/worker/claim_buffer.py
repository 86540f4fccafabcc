"""The lines that a worker holds: it claims them ahead of need, and flushes their results off the request loop."""

import asyncio
import itertools
from dataclasses import replace

from headrace.batches.shards.backlog import Backlog
from headrace.batches.shards.shard import Tally, bits
from headrace.store.clients import AWS_ERRORS
from headrace.store.dynamodb import Missing
from headrace.store.leases import extended, is_safe
from headrace.store.stack import Stack
from headrace.telemetry import logger
from headrace.worker import claims
from headrace.worker.schedule.lines import Holding
from headrace.worker.sender import Sender

AT_ONCE = 8  # claims, and flushes; threads must be left for the lane's renewal
SHARDS_TO_LOOK_AT = 16  # for free lines. With all of them, the reads would grow with the square of the workers


class ClaimBuffer:
    def __init__(self, stack: Stack, worker: str, sender: Sender) -> None:
        self._stack, self._holdings, self._sender = stack, sender.holdings, sender
        self._meter, self._random = sender.runtime.meter, sender.runtime.random
        self._tokens = (f"{worker}.{n}" for n in itertools.count())
        self._claiming, self._flushing = asyncio.Semaphore(AT_ONCE), asyncio.Semaphore(AT_ONCE)

    async def claim(self, backlogs: list[Backlog]) -> bool:
        """Claim a shard of each backlog, as far as memory allows. Says whether any line was gained, or promised."""
        return any(await asyncio.gather(*map(self._claim, backlogs)))

    async def flush(self, *, all_results: bool) -> bool:
        """Write urgent news and due renewals, and with `all_results` the rest too. Says whether all went well."""
        now = self._stack.now()
        due = [
            h
            for h in self._holdings
            if (all_results and h.results) or h.has_urgent_news or extended(h.claim.until, now) != h.claim.until
        ]
        return all(await asyncio.gather(*map(self._flush, due)))

    async def _claim(self, backlog: Backlog) -> bool:
        async with self._claiming:
            if self._holdings.has_all_of(backlog) or not self._holdings.has_memory_for(backlog.owner):
                return False
            if len(backlog.open) > SHARDS_TO_LOOK_AT:
                backlog = replace(backlog, open=self._random.sample(backlog.open, SHARDS_TO_LOOK_AT))
            try:
                claimed = await asyncio.to_thread(claims.claim_lines, self._stack, backlog, next(self._tokens))
            except (*AWS_ERRORS, Missing) as error:
                logger.warning("A claim failed", batch_id=backlog.batch_id, error=str(error))
                return False
        if isinstance(claimed, tuple):
            holding, lines = claimed
            if not self._holdings:
                self._sender.runtime.wakeups.lane.set()  # it has a use for its places now
            self._holdings.add(holding)
            self._sender.queue(lines)
            logger.info("Lines claimed", batch_id=backlog.batch_id, shard=holding.shard, lines=len(lines))
        return claimed is not None

    async def _flush(self, holding: Holding) -> bool:
        async with self._flushing:
            if not is_safe(holding.claim.until, self._stack.now()):
                self._drop(holding, "it could not be renewed in time")
                return False
            holding.flushes += 1
            results, marks, spare = dict(holding.results), dict(holding.marks), len(self._sender.spare(holding))
            flush = claims.Flush(holding, holding.flushes, results, marks, holding.unfinished, spare)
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
            if claim.is_asked:
                self._sender.share(holding)
        elif flush.keep:
            self._drop(holding, "another worker has taken it")
        else:
            self._holdings.remove(holding)
        return stored

    def _drop(self, holding: Holding, reason: str) -> None:
        logger.warning("A claim is lost", batch_id=holding.backlog.batch_id, shard=holding.shard, reason=reason)
        self._sender.abort(lambda line: line.holding is holding)
        self._holdings.remove(holding)
