"""The second stage, by section: judge each line, and deal what later stages need of it into their buckets."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from zlib import crc32

from headrace.aws.read_ahead import in_parallel, read_ahead
from headrace.batches.planning import scan
from headrace.batches.planning.job import Splitting
from headrace.domain.faults import MAX_FAULTS, Fault, Unreadable
from headrace.domain.plans import Request, Skipped
from headrace.domain.prompts import key_and_answer
from headrace.domain.stages import Work
from headrace.inputs.lines import BadLine, Line
from headrace.inputs.validation import Limits, Validator

CUTS_AT_ONCE = 3

# Plain tuples, since there are some for every line.
Id = tuple[str, int, int | None]  # custom_id, line number, and the range unless the line is bad
Prompt = tuple[str, bytes, int, int, int]  # model, and the fields of `ordering.Sortable`


@dataclass
class DraftCut:
    """A cut, before its requests have their places."""

    lines: list[tuple[int, str]] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


@dataclass
class Verdict:
    """On one section."""

    lines: dict[str, int] = field(default_factory=dict)  # by model
    faults: list[tuple[int, Fault]] = field(default_factory=list)  # those that fail the batch, by line number


def begin(job: Splitting) -> Work:
    scan.outline(job)
    return Work(job.tasks, job.outline.weight)


def validate(job: Splitting, section: int) -> None:
    judged, scratch = _Section(job), job.scratch
    in_parallel(
        lambda cut: job.stack.batch_objects.put_requests(job.batch.id, *cut), judged.cuts(section), CUTS_AT_ONCE
    )
    scratch.put(f"verdicts/{section}", judged.verdict)
    scratch.put(f"drafts/{section}", judged.drafts)
    judged.drafts.clear()
    scratch.put_run(f"ids/{section}", job.tasks, judged.ids)
    scratch.put_run(f"prompts/{section}", job.tasks, judged.prompts)
    scratch.put_run(f"requests/{section}", job.tasks, judged.requests)


class _Section:
    def __init__(self, job: Splitting) -> None:
        self._job, self._outline, self._buckets = job, job.outline, job.tasks
        # One for each file, as its messages count lines in that file. Ids that repeat further apart are found later.
        self._validator = lru_cache(maxsize=1)(self._new_validator)
        self.verdict = Verdict()
        self.drafts: list[DraftCut] = []
        self.ids: defaultdict[int, list[Id]] = defaultdict(list)
        self.prompts: defaultdict[int, list[Prompt]] = defaultdict(list)
        self.requests: defaultdict[int, list[Request]] = defaultdict(list)

    def cuts(self, section: int) -> Iterator[tuple[int, list[Request]]]:
        """Each cut's number and valid requests, for as long as the batch may yet run."""
        cuts, faults = self._outline.cuts_of(section), self.verdict.faults
        texts = read_ahead(self._job.lines, (self._outline.spans[cut] for cut in cuts), CUTS_AT_ONCE)
        for cut in cuts:
            file = self._outline.spans[cut].file
            try:
                requests = self._judge(file, next(texts))
            except Unreadable as error:
                line = error.fault.line
                number = self._outline.lines_before[file] + line if line else self._outline.cut_starts[cut]
                faults.append((number, error.fault.in_file(self._job.files[file].name)))
                return
            if len(faults) >= MAX_FAULTS:
                return
            if not faults:
                yield cut, requests

    def _judge(self, file: int, texts: list[tuple[int, bytes]]) -> list[Request]:
        before, requests = self._outline.lines_before[file], []
        self.drafts.append(DraftCut())
        for line, (_, text) in zip(self._validator(file).check(texts), texts, strict=True):
            if isinstance(line, Line):
                requests.append(self._accept(before + line.number, line, text))
            else:
                self._refuse(before + line.number, line, line.fault.in_file(self._job.files[file].name))
        return requests

    def _accept(self, number: int, line: Line, text: bytes) -> Request:
        key, answer = key_and_answer(text)
        bucket, request = self._outline.range_of(key, number), Request(number, line.custom_id, line.body)
        self._note_id(line.custom_id, number, bucket)
        self.prompts[bucket].append((line.model, key, number, answer, len(line.body) + len(line.custom_id)))
        self.requests[bucket].append(request)
        self.drafts[-1].lines.append((number, line.custom_id))
        self.verdict.lines[line.model] = self.verdict.lines.get(line.model, 0) + 1
        return request

    def _refuse(self, number: int, line: BadLine, fault: Fault) -> None:
        if line.custom_id is not None:
            self._note_id(line.custom_id, number, None)
        if self._job.batch.skip_invalid:
            self.drafts[-1].skipped.append(Skipped(number, line.custom_id, fault, line.raw))
        elif len(self.verdict.faults) < MAX_FAULTS:
            self.verdict.faults.append((number, fault))

    def _note_id(self, custom_id: str, number: int, bucket: int | None) -> None:
        self.ids[crc32(custom_id.encode()) % self._buckets].append((custom_id, number, bucket))

    def _new_validator(self, _file: int) -> Validator:
        job, settings = self._job, self._job.stack.settings
        return Validator(
            endpoint=self._outline.endpoint,
            catalog={name: offer.endpoints for name, offer in job.catalog.items()},
            limits=Limits(settings.max_input_bytes, settings.max_requests),
            options=job.batch.line_options,
        )
