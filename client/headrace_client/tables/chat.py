"""Asking a chat model about each row."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from headrace_client.errors import UsageError
from headrace_client.options import MapOptions
from headrace_client.parts import local_path
from headrace_client.tables.cells import Chunk, as_text, is_blank, is_null, to_json
from headrace_client.tables.columns import find_column
from headrace_client.tables.images import image_url
from headrace_client.tables.prompts import Prompt
from headrace_client.tables.schemas import Mismatch, Schema
from headrace_client.tables.task import Kept, Request, RowError, body_fields, tokens_in

LONGEST_QUOTE = 10_000  # characters of an answer, in its row's error
MESSAGE_SIZE = 32  # what a chat template adds to a message, as characters

_FENCED = re.compile(r"\s*```(?:json)?(.*)```\s*", re.DOTALL)


class _Message(msgspec.Struct):
    content: Any = None
    refusal: Any = None


class _Choice(msgspec.Struct):
    message: _Message | None = None
    finish_reason: Any = None


class _Reply(msgspec.Struct):
    choices: list[_Choice]


_decode = msgspec.json.Decoder(_Reply).decode


class Chat:
    endpoint = "/v1/chat/completions"
    per_call = 1

    def __init__(self, prompt: str, options: MapOptions, table: object) -> None:
        path = local_path(table) or Path()
        system, schema, images = options.get("system"), options.get("schema"), options.get("image") or []
        self._prompts = {"system": Prompt(system, "--system")} if system else {}
        self._prompts["user"] = Prompt(prompt, "--prompt")
        self._schema = None if schema is None else Schema(schema)
        self._images, self._folder = (
            [images] if isinstance(images, str) else list(images),
            path if path.is_dir() else path.parent,
        )
        self._used: list[str] = []

        self.per_row = options.get("answers", 1)
        self.wanted = [name for each in self._prompts.values() for name in each.wanted] + self._images
        self.adds = self._schema.columns if self._schema else pa.schema([("answer", pa.string())])
        self.fields = body_fields(options.get("body"), {"messages": "Use --prompt.", "n": "Use --answers."})
        if self._schema:
            shape = {"type": "json_schema", "json_schema": {"name": "answer", "schema": self._schema.json}}
            self.fields.setdefault("response_format", shape)
        if self.per_row < 1:
            raise UsageError("--answers must be 1 or more.")
        if not (self.wanted or any(each.takes_whole_row for each in self._prompts.values())):
            raise UsageError("--prompt uses no column, so every row would be the same. Write one as {{ text }}.")

    def bind(self, names: Sequence[str]) -> None:
        self._images = [find_column(name, names) for name in self._images]
        used = [name for prompt in self._prompts.values() for name in prompt.bind(names)]
        self._used = list(dict.fromkeys(used + self._images))

    def requests(self, chunk: Chunk, numbers: Iterable[int]) -> Iterator[Request | RowError]:
        seed = self.fields.get("seed")
        for number, cells in zip(numbers, zip(*map(chunk.values, self._used), strict=True), strict=True):
            try:
                messages, size = self._messages(cells, number)
            except RowError as error:
                yield from [error] * self.per_row
                continue
            for repeat in range(self.per_row):
                # With one seed, a row's answers would all be the same.
                varied = {"seed": seed + repeat} if repeat and isinstance(seed, int) else {}
                yield Request(to_json({"messages": messages, **varied}), size)

    def _messages(self, cells: tuple[Any, ...], number: int) -> tuple[list[dict[str, Any]], int]:
        if all(map(is_blank, cells)):
            raise RowError("empty_input", "every cell that the prompt uses is empty.")
        # A null is written as nothing, never as "None" or "nan".
        row = {name: "" if is_null(cell) else cell for name, cell in zip(self._used, cells, strict=True)}
        messages: list[dict[str, Any]] = [
            {"role": role, "content": prompt.render(row, number)} for role, prompt in self._prompts.items()
        ]
        size = sum(len(message["content"]) + MESSAGE_SIZE for message in messages)
        if urls := [image_url(row[name], self._folder) for name in self._images if not is_blank(row[name])]:
            images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
            messages[-1]["content"] = [{"type": "text", "text": messages[-1]["content"]}, *images]
        return messages, size

    def body(self, requests: Sequence[bytes]) -> dict[str, Any]:
        return self.fields | msgspec.json.decode(requests[0], type=dict[str, msgspec.Raw])

    def split(self, reply: bytes, sizes: Sequence[int]) -> list[Kept]:
        return [Kept(reply, *tokens_in(reply))]

    def parse(self, value: bytes) -> dict[str, Any]:
        choice = _decode(value).choices[0]
        message = choice.message or _Message()
        text = _text(message.content)
        if choice.finish_reason == "length":
            cause = "the answer was cut at its token limit. Raise that with --set max_tokens=N."
            raise RowError("truncated", f"{cause} It said: {(text or '')[:LONGEST_QUOTE]}")
        if text is None or choice.finish_reason == "content_filter":
            why = message.refusal or f"its finish_reason is {choice.finish_reason}"
            raise RowError("invalid_answer", f"the reply has no whole text: {why}")
        if self._schema is None:
            return {"answer": text}
        try:
            return self._schema.parse(fenced[1] if (fenced := _FENCED.fullmatch(text)) else text)
        except Mismatch as mismatch:
            raise RowError("schema_mismatch", f"{mismatch}. It said: {text[:LONGEST_QUOTE]}") from mismatch

    def columns(self, parsed: Sequence[Any]) -> list[pa.Array]:
        return [pa.array([row and row[field.name] for row in parsed], field.type) for field in self.adds]

    def movable_size(self, sample: Sequence[Chunk]) -> int:
        cells = {name: [as_text(cell) for chunk in sample for cell in chunk.values(name)] for name in self._used}
        fixed = {name for name, values in cells.items() if len(values) > 1 and len(set(values)) == 1}
        size, varied = 0, False
        for prompt in self._prompts.values():
            for piece in prompt.layout():
                if isinstance(piece, int):
                    size += piece if varied else 0
                elif piece - fixed or prompt.takes_whole_row:
                    varied = True
        return size


def _text(content: object) -> str | None:
    if isinstance(content, list):
        return "".join(as_text(part.get("text")) for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else None
