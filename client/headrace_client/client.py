"""The client itself."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from typing import Self

from headrace.domain.batches import window_seconds
from headrace.domain.reports import UsageRow
from headrace_client.batches import Batches
from headrace_client.connection import Connection, Refused, checked_base_url, checked_key, open_http
from headrace_client.errors import HeadraceError, UsageError
from headrace_client.files import Files
from headrace_client.progress import Display, display_for_here
from headrace_client.replies import Batch, decode_json
from headrace_client.request_files import Requests, request_file


class Headrace:
    """A Headrace stack, by default the one that HEADRACE_BASE_URL and HEADRACE_API_KEY name.

    `progress` shows a bar in a terminal or a notebook, and elsewhere a plain line now and then on standard error.
    """

    def __init__(self, base_url: str | None = None, api_key: str | None = None, *, progress: bool = True) -> None:
        base_url, api_key = checked_base_url(base_url), checked_key(api_key)
        self._http = open_http()
        self._connection = Connection(self._http, base_url, api_key)
        self._display = display_for_here() if progress else Display()
        self.files = Files(self._connection, self._display)
        self.batches = Batches(self._connection, self.files, self._display)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(
        self,
        requests: Requests,
        *,
        model: str | None = None,
        endpoint: str | None = None,
        completion_window: str = "24h",
        on_invalid_line: str = "fail",
        metadata: Mapping[str, str] | None = None,
    ) -> Batch:
        """Start a batch of a JSONL file or an iterable of requests, of any size, and return at once.

        `model` serves the requests that name none. The `endpoint` is by default the first request's.
        """
        try:
            window_seconds(completion_window)
        except ValueError as error:
            raise UsageError(str(error)) from error
        with request_file(requests, endpoint) as file:
            file_id = self.files.upload(file.path, file.name)
        try:
            return self.batches.create(
                file_id,
                file.endpoint,
                model=model,
                completion_window=completion_window,
                on_invalid_line=on_invalid_line,
                metadata=metadata,
            )
        except Refused:
            with suppress(HeadraceError):
                self.files.delete(file_id)
            raise

    def usage(self, start: date | None = None, end: date | None = None, *, owner: str | None = None) -> list[UsageRow]:
        """Tokens and cost by UTC day, owner and model. By default this month's."""
        days = {name: str(day) for name, day in (("start", start), ("end", end)) if day}
        content = self._connection.get("/usage", **days, owner=owner)
        return [UsageRow.model_validate(row) for row in decode_json(content, "data")["data"]]

    def run(self, requests: Requests) -> Batch:
        """`submit`, then wait for the batch to end. `batches.results` reads it."""
        return self.batches.wait(self.submit(requests))
