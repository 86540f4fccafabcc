"""Which of an owner's equal batches would miss its deadline if they went on sharing evenly."""

from collections.abc import Mapping

CAUTION = 1.25
LEEWAY = 30.0  # seconds, for the last answers and for a rate that is not yet known


def at_risk(work: Mapping[str, tuple[int, float]], rate: float) -> set[str]:
    """`work` has each batch's lines and seconds left. `rate` is their lines a second together, or 0 if unknown."""
    found, finished = set(), 0
    for place, (batch_id, (lines, seconds)) in enumerate(sorted(work.items(), key=lambda item: item[1])):
        # By the time it ends, the smaller ones have ended, and each of the others has sent as many lines as it.
        needs = (finished + lines * (len(work) - place)) / rate if rate else 0.0
        if needs * CAUTION + LEEWAY > seconds:
            found.add(batch_id)
        finished += lines
    return found
