"""Getting an answer for every wanted request into the cache, from batches that are running or from a new one."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import msgspec

from headrace.domain.batches import ENDED
from headrace_client.connection import Refused
from headrace_client.errors import HeadraceError
from headrace_client.replies import Batch
from headrace_client.results import Result
from headrace_client.tables.cache import Cache, Submission
from headrace_client.tables.cells import grouped, to_json
from headrace_client.tables.task import Kept, RowError, Task

if TYPE_CHECKING:
    from headrace_client.client import Headrace

CALL_BYTES = 64 << 10  # of the requests that share a call
KEPT_AT_ONCE = 25_000  # keys are random, so each commit rewrites much of their index

_NOT_TRIED = ("batch_cancelled", "batch_expired")


class _Response(msgspec.Struct):
    body: msgspec.Raw


class _Line(msgspec.Struct):
    custom_id: str | None  # None where the stack could not read the line at all
    response: _Response | None

    @property
    def places(self) -> range:
        """Of its requests, among the submission's claims."""
        first, _, count = (self.custom_id or "").partition("+")
        return range(int(first), int(first) + int(count))


_decode = msgspec.json.Decoder(_Line).decode


class Fetcher:
    def __init__(
        self, client: "Headrace", cache: Cache, task: Task, model: str, completion_window: str, table_name: str
    ) -> None:
        self._client, self._cache, self._task = client, cache, task
        self._file_name = f"{table_name}.jsonl"  # a list of batches shows it as the source
        self._model, self._window, self._say = model, completion_window, client.display.say
        self._read: list[Submission] = []
        self._has_shared_failures = False
        self.sent = 0
        self.batches: list[Batch] = []  # those that it waited for

    def fetch(self) -> None:
        self.sent = self._round(self._task.per_call)
        while self._has_shared_failures:
            self._has_shared_failures = False
            self._say("Some calls of several rows failed. Sending their rows one by one.")
            self._round(1)

    def finish(self) -> None:
        """Once the answers have been delivered. Until then, even a run with `fresh` can take up its batches."""
        self._cache.finish(self._read)

    def _round(self, per_call: int) -> int:
        """Returns how many requests it sent."""
        with self._cache.sending(self._say):
            running = self._take_up()
            if sent := self._cache.choose_outgoing(submission for submission, _ in running):
                running.append(self._submit(per_call))
        for submission, started in running:
            batch = self._client.batches.wait(started)
            self.batches.append(batch)
            self._keep(submission, batch, with_failures=True)
            if batch.status == "failed":
                cause = batch.errors.data[0].message if batch.errors and batch.errors.data else "no cause is known."
                raise HeadraceError(f"{batch.id} failed: {cause} Run this again to send what has no answer yet.")
        return sent

    def _take_up(self) -> list[tuple[Submission, Batch]]:
        """Read the batches that ended while nobody was looking, and return those that are still running."""
        running = []
        for submission in self._cache.submissions():
            if submission in self._read:
                continue
            try:
                batch = self._batch_of(submission)
                if batch.status in (*ENDED, "cancelling"):
                    self._say(f"Reading the answers of {batch.id}, from an earlier run.")
                    self._keep(submission, self._client.batches.wait(batch), with_failures=False)
                else:
                    self._say(f"Picking up {batch.id}, from an earlier run.")
                    running.append((submission, batch))
            except Refused as refusal:  # it has expired, or is another stack's or owner's
                if refusal.response.status_code not in (400, 404, 409):
                    raise
        return running

    def _submit(self, per_call: int) -> tuple[Submission, Batch]:
        with TemporaryDirectory(prefix="headrace-") as folder:
            with (path := Path(folder, "table.jsonl")).open("wb") as file:
                file.writelines(self._lines(per_call))
            submission = self._cache.claim_outgoing(self._client.files.upload(path, self._file_name), self._window)
        try:
            batch = self._batch_of(submission)
        except Refused:
            self._cache.finish([submission])
            self._client.files.discard(submission.file_id)
            raise
        self._say(f"Started {batch.id}. Its page is {self._client.batches.page(batch)}")
        return submission, batch

    def _lines(self, per_call: int) -> Iterator[bytes]:
        place = 1
        for requests in _calls(self._cache.outgoing(), per_call):
            body = {"model": self._model} | self._task.body(requests)
            line = {"custom_id": f"{place}+{len(requests)}", "method": "POST", "url": self._task.endpoint, "body": body}
            yield to_json(line) + b"\n"
            place += len(requests)

    def _batch_of(self, submission: Submission) -> Batch:
        if submission.batch_id:
            return self._client.batches.retrieve(submission.batch_id)
        batch = self._client.batches.create(
            submission.file_id,
            self._task.endpoint,
            completion_window=submission.completion_window,
            on_invalid_line="skip",
            idempotency_key=submission.idempotency_key,
        )
        self._cache.note_batch(submission, batch.id)
        return batch

    def _keep(self, submission: Submission, batch: Batch, *, with_failures: bool) -> None:
        """Failures count only for the runs that waited for them. Any later one asks again."""
        results = self._client.batches.results(batch) if batch.in_progress_at else iter(())
        for group in grouped(((result, len(result.text)) for result in results), KEPT_AT_ONCE):
            answers, failures = self._sorted(submission, group)
            self._cache.keep(answers, failures if with_failures else [])
        self._read.append(submission)

    def _sorted(
        self, submission: Submission, results: list[Result]
    ) -> tuple[list[tuple[bytes, Kept]], list[tuple[bytes, str]]]:
        """The answers and the errors in some result lines, each with its request's key."""
        lines = [_decode(result.text) for result in results]
        for result, line in zip(results, lines, strict=True):
            if line.custom_id is None:
                raise HeadraceError(f"the stack cannot read a request: {result.error} Check --set and --schema.")
        places = [line.places for line in lines]
        claims = self._cache.claims(submission, min(each.start for each in places), max(each.stop for each in places))
        answers: list[tuple[bytes, Kept]] = []
        failures: list[tuple[bytes, str]] = []
        for result, line, held in zip(results, lines, places, strict=True):
            keys, sizes = zip(*(claims[place] for place in held), strict=True)
            error = result.error
            if not error and line.response:
                try:
                    answers += zip(keys, self._task.split(bytes(line.response.body), sizes), strict=True)
                except RowError as fault:
                    error = str(fault)
            if error and len(keys) > 1 and not error.startswith(_NOT_TRIED):
                self._has_shared_failures = True  # any one of them may be to blame
            elif error:
                failures += ((key, error) for key in keys)
        return answers, failures


def _calls(requests: Iterable[bytes], most: int) -> Iterator[list[bytes]]:
    call: list[bytes] = []
    size = 0
    for request in requests:
        if call and (len(call) == most or size + len(request) > CALL_BYTES):
            yield call
            call, size = [], 0
        call.append(request)
        size += len(request)
    if call:
        yield call
