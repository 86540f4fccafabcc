"""A line of the output or error file, and the counts that it adds to."""

import json
import re
from dataclasses import dataclass
from typing import Any

import msgspec

from headrace.domain.replies import Reply


@dataclass(frozen=True, slots=True)
class Tally:
    completed: int = 0
    failed: int = 0
    size: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.completed + other.completed,
            self.failed + other.failed,
            self.size + other.size,
            self.input_tokens + other.input_tokens,
            self.cached_tokens + other.cached_tokens,
            self.output_tokens + other.output_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
        )

    @property
    def lines(self) -> int:
        return self.completed + self.failed


@dataclass(frozen=True, slots=True)
class Result:
    text: bytes  # the whole line, with its LF
    tally: Tally


def result_id(batch_id: str, cut: int, line: int) -> str:
    """Names the cut too, so that a page of results can start from an id."""
    return f"batch_req_{batch_id.removeprefix('batch_')}_{cut}_{line}"


def place_of(batch_id: str, text: str) -> tuple[int, int] | None:
    """The cut and line in one of this batch's result ids."""
    match = re.fullmatch(rf"batch_req_{batch_id.removeprefix('batch_')}_([0-9]{{1,12}})_([0-9]{{1,15}})", text)
    return (int(match[1]), int(match[2])) if match else None


def answered(line_id: str, custom_id: str, request_id: str, reply: Reply) -> Result | None:
    """The output line for a 2xx, or None if its body is not an answer."""
    body = _json_object(reply.body)
    if body is None or (body.summary.error and not body.summary.has_content):
        return None
    text = _with_response(line_id, custom_id, request_id, reply.status, body.text)
    return Result(text, _usage(body.summary.usage, len(text)))


def refused(line_id: str, custom_id: str, request_id: str, reply: Reply) -> Result:
    """The error line that keeps the model's reply."""
    if body := _json_object(reply.body):
        kept = body.text
    else:
        kept = msgspec.json.encode({"error": {"message": reply.body[:65_536].decode(errors="replace")}})
    text = _with_response(line_id, custom_id, request_id, reply.status, kept)
    return Result(text, Tally(failed=1, size=len(text)))


def unanswered(line_id: str, custom_id: str | None, code: str, message: str) -> Result:
    text = _line(line_id, custom_id, None, {"code": code, "message": message})
    return Result(text, Tally(failed=1, size=len(text)))


class _Summary(msgspec.Struct):
    """The few fields of a reply that are looked at. The rest is checked to be JSON, and passed on as it came."""

    usage: Any = None
    error: Any = None
    choices: msgspec.Raw = msgspec.Raw()
    data: msgspec.Raw = msgspec.Raw()
    output: msgspec.Raw = msgspec.Raw()

    @property
    def has_content(self) -> bool:
        return any(len(part) > len("null") for part in (self.choices, self.data, self.output))


@dataclass(frozen=True, slots=True)
class _Body:
    text: bytes
    summary: _Summary


_summarize = msgspec.json.Decoder(_Summary).decode


def _json_object(body: bytes) -> _Body | None:
    try:
        body.decode()
        return _Body(body, _summarize(body))
    except (ValueError, RecursionError):
        pass
    # Python servers write -Infinity for a log probability, and some cut an emoji in half. The answer has
    # been paid for, so it is mended into strict JSON.
    try:
        loose = json.loads(body.decode("utf-8-sig", errors="replace"), parse_constant=lambda _: None)
        mended = re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(loose, ensure_ascii=False)).encode()
        return _Body(mended, _summarize(mended))
    except (ValueError, RecursionError):
        return None


def _usage(usage: object, size: int) -> Tally:
    used = _count(usage, "prompt_tokens") or _count(usage, "input_tokens")
    made = _count(usage, "completion_tokens") or _count(usage, "output_tokens")
    return Tally(
        completed=1,
        size=size,
        input_tokens=used or max(_count(usage, "total_tokens") - made, 0),  # rerankers give only a total
        cached_tokens=_count(usage, "prompt_tokens_details", "cached_tokens")
        or _count(usage, "input_tokens_details", "cached_tokens"),
        output_tokens=made,
        reasoning_tokens=_count(usage, "completion_tokens_details", "reasoning_tokens")
        or _count(usage, "output_tokens_details", "reasoning_tokens"),
    )


def _count(value: object, *path: str) -> int:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if type(value) is int and value > 0 else 0


def _with_response(line_id: str, custom_id: str, request_id: str, status: int, body: bytes) -> bytes:
    return _line(line_id, custom_id, {"status_code": status, "request_id": request_id, "body": msgspec.Raw(body)}, None)


def _line(line_id: str, custom_id: str | None, response: object, error: object) -> bytes:
    text = msgspec.json.encode({"id": line_id, "custom_id": custom_id, "response": response, "error": error})
    # In valid JSON a raw LF or CR is only ever spacing, and these three only ever stand inside a string.
    text = text.replace(b"\n", b"").replace(b"\r", b"")
    if not text.isascii():
        for separator in "\x85\u2028\u2029":
            text = text.replace(separator.encode(), rb"\u%04x" % ord(separator))
    return text + b"\n"
