"""How the batch state machine and its steps talk to each other."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from headrace.aws.stack import Stack
from headrace.domain.batches import Batch
from headrace.domain.outcomes import DONE, Outcome
from headrace.telemetry import logger


def run_step(stack: Stack, event: Mapping[str, Any], step: Callable[[Batch], Outcome]) -> dict[str, Any]:
    """Run a step on the event's batch. An execution that has been replaced falls through every step."""
    logger.append_keys(batch_id=event["batch_id"])
    batch = stack.state.get(Batch.at(event["batch_id"]))
    outcome = step(batch) if batch and batch.run == event["run"] else DONE
    logger.info("Step taken", step=event.get("step", "split"), again=outcome.again)
    # The state machine asks whether there are branches by asking whether the field is there.
    return {name: value for name, value in asdict(outcome).items() if name != "branches" or value}


def change_batch(stack: Stack, batch: Batch, transition: Callable[[Batch], object]) -> Batch:
    """Apply a step's transition, unless another execution has taken the batch over."""

    def if_still_ours(latest: Batch) -> None:
        if latest.run == batch.run:
            transition(latest)

    return stack.state.change(batch.key, if_still_ours)


def pass_end(stack: Stack, milliseconds_left: int) -> float:
    """When a long step must stop, to have time for its checkpoint."""
    seconds = milliseconds_left / 1000
    return stack.now() + seconds - min(seconds / 2, 60)
