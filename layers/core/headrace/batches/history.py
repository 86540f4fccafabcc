"""A batch's progress over time. It is sampled by the sweeper once a minute, and by whoever watches it."""

from headrace.aws.reads import stored_backlogs
from headrace.aws.stack import Stack
from headrace.batches.progress import live_tally
from headrace.domain.batches import Batch
from headrace.domain.histories import History


def sample(stack: Stack, batch: Batch) -> History:
    blank = History(batch.id, batch.keep_until)
    if batch.status != "in_progress":
        return stack.state.get(blank.key) or blank
    answered = live_tally(stack, batch, stored_backlogs(stack, batch)).completed
    return stack.state.upsert(blank, lambda history: history.note(answered, stack.now()))


def history_of(stack: Stack, batch: Batch) -> list[tuple[float, int]]:
    """Times and the lines answered by then, from the batch's start to its last answer or to now."""
    if not batch.started:
        return []
    began, samples = batch.times["in_progress"], sample(stack, batch).samples
    samples = [(began, 0), *(each for each in samples if each[0] > began)]
    if batch.ended:
        stopped = min(time for status, time in batch.times.items() if status != "in_progress") + 1  # it is rounded down
        samples = [*(each for each in samples if each[0] < stopped), (stopped, batch.tally.completed)]
    return samples
