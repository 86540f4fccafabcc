"""The last stage, by section: write down in input order where each line went."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from headrace.aws.read_ahead import in_parallel
from headrace.batches.planning import duplicates
from headrace.batches.planning.duplicates import Repeat
from headrace.batches.planning.job import Splitting
from headrace.batches.planning.order import Seat
from headrace.batches.planning.shards import Numbers
from headrace.batches.planning.validate import DraftCut
from headrace.domain.plans import Cut, Placed, Skipped
from headrace.domain.stages import Work

CUTS_AT_ONCE = 12


def begin(job: Splitting) -> Work:
    job.stack.batch_objects.put_cut_starts(job.batch.id, job.outline.cut_starts)
    return job.work


def write(job: Splitting, section: int) -> None:
    numbers = job.scratch.get("numbers", Numbers)
    places = {
        line: (*numbers[key_range][index], position)
        for line, key_range, index, position in job.scratch.items(job.runs("seats"), section, list[Seat])
    }
    repeats = {repeat.number: repeat for repeat in duplicates.repeats_in(job, section)}
    drafts = zip(job.outline.cuts_of(section), job.scratch.get(f"drafts/{section}", list[DraftCut]), strict=True)
    cuts = (_cut(job, number, draft, places, repeats) for number, draft in drafts)
    in_parallel(partial(job.stack.batch_objects.put_cut, job.batch.id), cuts, CUTS_AT_ONCE)


def _cut(
    job: Splitting,
    number: int,
    draft: DraftCut,
    places: Mapping[int, tuple[int, int, int]],
    repeats: Mapping[int, Repeat],
) -> Cut:
    """A line that repeats an id is skipped, and stands in the error file without the id."""
    lines = [Placed(line, custom_id, *places[line]) for line, custom_id in draft.lines if line not in repeats]
    skipped = [replace(each, custom_id=None, raw=b"") if each.number in repeats else each for each in draft.skipped]
    skipped += (
        Skipped(line, None, duplicates.fault_of(job, repeats[line]), b"") for line, _ in draft.lines if line in repeats
    )
    return Cut(number, lines, sorted(skipped, key=lambda each: each.number))
