"""A request and its result, as the text that a person wants to read of each."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from headrace.console.api import Json
from headrace.domain.causes import complaint_in

OPEN_CHARACTERS, OPEN_LINES = 600, 12  # a longer text is folded
MOST_CHARACTERS = 8000  # of one side of a line, so that a page fits Lambda's reply however it is escaped
MOST_TEXTS = 12


@dataclass(frozen=True)
class Text:
    label: str
    content: str
    length: int  # before it was cut
    folded: bool


@dataclass(frozen=True)
class Line:
    item: Json
    request: list[Text]
    result: list[Text]


def line_of(item: Json) -> Line:
    """`item` is from GET /v1/batches/{id}/requests. A body may hold any JSON, so no shape is taken for granted."""
    request, result = item["request"], item["result"]
    if result is None:
        answer = []
    elif item["outcome"] == "failed":
        answer = [complaint_in(result)]
    else:
        answer = _answer(result["response"]["body"])
    return Line(item, _fitted(_prompt(request) if request else []), _fitted(answer))


def _prompt(body: Json) -> list[tuple[str, str]]:
    match body:
        case {"messages": [*messages]} | {"input": [{"role": _}, *_] as messages}:
            return _fields(body, "instructions") + [_message(message) for message in messages]
    names = ("instructions", "prompt", "input", "query", "documents", "texts", "text_1", "text_2")
    return _fields(body, *names) or [("body", _as_text(body))]


def _answer(body: Any) -> list[tuple[str, str]]:
    match body:
        case {"choices": [_, *_] as choices}:
            return [text for choice in choices for text in _choice(choice)]
        case {"output": [_, *_] as items}:
            return [_message(item) for item in items]
        case {"data": [{"embedding": _}, *_] as items}:
            return [text for item in items if isinstance(item, dict) for text in _fields(item, "embedding")]
    return [("reply", _as_text(body))]


def _choice(choice: Any) -> list[tuple[str, str]]:
    match choice:
        case {"message": dict(message)}:
            return [*_fields(message, "reasoning", "reasoning_content", "refusal"), _message(message)]
        case {"text": text}:
            return [("answer", _as_text(text))]
    return [("answer", _as_text(choice))]


def _message(message: Any) -> tuple[str, str]:
    if not isinstance(message, dict):
        return "message", _as_text(message)
    parts = [message[name] for name in ("content", "tool_calls") if message.get(name)]
    text = "\n".join(map(_as_text, parts)) if "role" in message else _as_text(message.get("content") or message)
    return _as_text(message.get("role") or message.get("type") or "message")[:40], text


def _fields(body: Json, *names: str) -> list[tuple[str, str]]:
    return [(name, _as_text(body[name])) for name in names if body.get(name)]


def _as_text(value: Any) -> str:
    match value:
        case str():
            return value
        case [str(), *_] | [{"type": "text" | "input_text" | "output_text" | "image_url" | "input_image"}, *_]:
            return "\n".join(map(_as_text, value))
        case {"type": _, "text": str(text)}:
            return text
        case {"type": "image_url" | "input_image"}:
            return "[an image]"
    return json.dumps(value, ensure_ascii=False)


def _fitted(found: Iterable[tuple[str, str]]) -> list[Text]:
    """Of a long conversation, the first text and the last ones."""
    texts = list(found)
    if (left_out := len(texts) - MOST_TEXTS + 1) > 1:
        texts[1 : 1 + left_out] = [("…", f"{left_out:,} more")]
    room = MOST_CHARACTERS // max(len(texts), 1)
    return [Text(label, text[:room], len(text), label == "embedding" or _is_long(text)) for label, text in texts]


def _is_long(text: str) -> bool:
    return len(text) > OPEN_CHARACTERS or text.count("\n") >= OPEN_LINES
