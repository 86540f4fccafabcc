"""The client itself."""

from collections.abc import Mapping
from datetime import date
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self, Unpack

from headrace.domain.batches import window_seconds
from headrace.domain.reports import ModelStatus, StackStatus, UsageRow
from headrace_client.batches import Batches
from headrace_client.connection import Connection, Refused, checked_base_url, checked_key, open_http
from headrace_client.errors import HeadraceError, UsageError
from headrace_client.files import Files
from headrace_client.models import Models
from headrace_client.options import MapOptions, TableOptions
from headrace_client.parts import Place
from headrace_client.progress import Display, display_for_here
from headrace_client.replies import Batch, decode_as, decode_json
from headrace_client.request_files import Requests, request_file
from headrace_client.user_cache import user_cache

_TABLES_EXTRA = ("defusedxml", "filelock", "jinja2", "jsonschema_rs", "numpy", "openpyxl", "pyarrow")


class Headrace:
    """A Headrace stack, by default the one that HEADRACE_BASE_URL and HEADRACE_API_KEY name.

    `cache` is the folder in which `map` and `embed` keep answers.
    `progress` shows a bar in a terminal or a notebook, and elsewhere a plain line now and then on standard error.
    """

    def __init__(
        self,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        cache: Place | None = None,
        progress: bool = True,
    ) -> None:
        base_url, api_key = checked_base_url(base_url), checked_key(api_key)
        self._http = open_http()
        self._connection = Connection(self._http, base_url, api_key)
        self.display = display_for_here() if progress else Display()
        self.cache = user_cache() / "answers" if cache is None else Path(cache).expanduser()
        self.models = Models(self._connection)
        self.files = Files(self._connection, self.display)
        self.batches = Batches(self._connection, self.files, self.display)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def map(
        self,
        table: Any,
        *,
        model: str,
        prompt: str,
        output: Place | None = None,
        sample: int | None = None,
        **options: Unpack[MapOptions],
    ) -> Any:
        """Ask a model about each row, by a Jinja `prompt` in which {{ text }} is a column.

        A pandas, Polars or Arrow table or a list of dicts comes back as the same kind, with new columns, and a file,
        a folder or an s3:// address as an Arrow table. With `output` that is written instead, and a Summary comes back.
        With `sample`, only that many rows are run, nothing is written, and a Trial comes back.
        """
        _check_table_options(options, MapOptions)
        from headrace_client.tables.chat import Chat
        from headrace_client.tables.jobs import run_job

        return run_job(self, table, Chat(prompt, options, table), model, output, sample, options)

    def embed(
        self,
        table: Any,
        *,
        model: str,
        column: str,
        output: Place | None = None,
        sample: int | None = None,
        **options: Unpack[TableOptions],
    ) -> Any:
        """Add the `embedding` of a column's text. It takes and gives what `map` does, and `output` may be .npy."""
        _check_table_options(options, TableOptions)
        from headrace_client.tables.embeddings import Embeddings
        from headrace_client.tables.jobs import run_job

        return run_job(self, table, Embeddings(column, options.get("body")), model, output, sample, options)

    def submit(
        self,
        requests: Requests,
        *,
        model: str | None = None,
        endpoint: str | None = None,
        completion_window: str = "24h",
        on_invalid_line: str = "fail",
        metadata: Mapping[str, str] | None = None,
        priority: int | None = None,
    ) -> Batch:
        """Start a batch, and return at once: of a JSONL file, a folder of parts, either in s3://, or any iterable.

        `model` serves the requests that name none. The `endpoint` is by default the first request's.
        """
        _check_window(completion_window)
        with request_file(requests, endpoint) as file:
            file_id = self.files.upload(file.path, file.name)
        try:
            batch = self.batches.create(
                file_id,
                file.endpoint,
                model=model,
                completion_window=completion_window,
                on_invalid_line=on_invalid_line,
                priority=priority,
                metadata=metadata,
            )
        except Refused:
            self.files.discard(file_id)
            raise
        return self.batches.name_parts(batch, file.joined) if file.joined else batch

    def status(self) -> list[ModelStatus]:
        """How each model is doing."""
        return decode_as(StackStatus, decode_json(self._connection.get("/status"), "models")).models

    def usage(self, start: date | None = None, end: date | None = None, *, owner: str | None = None) -> list[UsageRow]:
        """Tokens and cost by UTC day, owner and model. By default this month's."""
        days = {name: str(day) for name, day in (("start", start), ("end", end)) if day}
        content = self._connection.get("/usage", **days, owner=owner)
        return [UsageRow.model_validate(row) for row in decode_json(content, "data")["data"]]

    def run(self, requests: Requests, **options: Any) -> Batch:
        """`submit`, with the same options, then wait for the batch to end. `batches.results` reads it."""
        return self.batches.wait(self.submit(requests, **options))


def has_tables_extra() -> bool:
    return all(map(find_spec, _TABLES_EXTRA))


def _check_table_options(options: TableOptions, known: type) -> None:
    if unknown := sorted(options.keys() - known.__annotations__.keys()):
        raise TypeError(f"there is no option {unknown[0]!r}. There are {', '.join(known.__annotations__)}.")
    _check_window(options.get("completion_window", "24h"))
    if not has_tables_extra():
        raise HeadraceError(
            'tables need the "tables" extra. In a clone of Headrace, run: pip install ".[tables]" '
            "(or add [tables] to the path of the wheel that you installed)."
        )


def _check_window(completion_window: str) -> None:
    try:
        window_seconds(completion_window)
    except ValueError as error:
        raise UsageError(str(error)) from error
