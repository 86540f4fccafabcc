"""Strict JSON that leaves values as written, and the reason in plain words where a line is not JSON."""

import re
from array import array
from collections.abc import Iterator
from itertools import accumulate, islice

import msgspec
from msgspec import Raw

Fields = dict[str, Raw]

MAX_DEPTH = 100
MAX_FIELDS = 100_000  # a line of tiny fields would otherwise decode to twenty times its size

decode_string = msgspec.json.Decoder(str).decode
encode_fields = msgspec.json.Encoder().encode
_decode_fields = msgspec.json.Decoder(Fields).decode
_decode_any = msgspec.json.Decoder(Raw).decode

_KINDS = {b"{": "an object", b"[": "an array", b'"': "a string", b"t": "true", b"f": "false", b"n": "null"}
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_TOKEN = re.compile(rb'("[^"]*")(\s*:)?|[\[\]{}]')
_SURROGATE = re.compile(rb"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)
_TOO_DEEP = f"the JSON is nested over {MAX_DEPTH} levels deep. Flatten it."
_DUMPS = "Write each line with json.dumps(request)."

# What stands where the parser stopped, and what that means.
_SYMPTOMS = {
    rb"-?(NaN|nan|Infinity|inf)\b": (
        "NaN and Infinity are not JSON. pandas gives NaN for an empty cell: fill it, write null or drop the field."
    ),
    rb"'|(True|False|None)\b": f"this is Python's notation (single quotes, True, None), not JSON. {_DUMPS}",
    rb"\xe2\x80[\x98\x99\x9c\x9d]": 'a curly quote is not JSON. Use straight quotes ("), in a plain text editor.',
    rb"#|//|/\*": "JSON has no comments. Remove this one.",
    rb"```": "a Markdown code fence is not JSON. Remove it.",
    rb"\xc2\xa0|\xe2\x80[\x80-\x8f\xa8\xa9\xaf]|\xef\xbb\xbf": "an invisible character is not JSON here. Remove it.",
}
_COMPLAINTS = {
    "trailing comma": "JSON allows no comma before a closing bracket. Remove it.",
    "escape": "a backslash starts no JSON escape. Write a backslash itself as two.",
    "invalid number": "this is not a JSON number. Write it like 0.5, 7 or 1e3, or put it in quotes.",
    "expected ','": f"the JSON lacks a comma or a bracket, or a quote in a string lacks its backslash. {_DUMPS}",
    "keys must be strings": f"a JSON key must be in double quotes. {_DUMPS}",
}


class NotAnObject(Exception):
    """The message gives the cause and the fix, and quotes nothing of the line."""


class PastLimit(Exception):
    """The message names the limit and the fix."""


def decode_fields(text: bytes) -> Fields:
    """An object's top-level fields, each as written."""
    if len(text) > MAX_FIELDS and text.count(b":") > MAX_FIELDS and any(islice(_keys(text), MAX_FIELDS, None)):
        raise PastLimit(f"a request has over {MAX_FIELDS:,} top-level fields. Remove those that are no parameters.")
    return _decode_fields(text)


def parse(text: bytes) -> Fields:
    """A line's top-level fields, once all of it is known to be valid."""
    try:
        if not text.isascii():
            text.decode()  # msgspec does not check what it leaves raw
        try:
            fields = decode_fields(text)
        except msgspec.ValidationError:
            raise NotAnObject(_other_value(_decode_any(text))) from None
    except UnicodeDecodeError as error:
        raise NotAnObject(_bad_encoding(text, error.start)) from None
    except msgspec.DecodeError as error:
        raise NotAnObject(_bad_syntax(text, str(error))) from None
    except RecursionError:
        raise PastLimit(_TOO_DEEP) from None
    if text.count(b"{") + text.count(b"[") > MAX_DEPTH and _is_too_deep(text):
        raise PastLimit(_TOO_DEEP)
    return fields


def salvage(text: bytes, key: str) -> Raw | None:
    """One field of a line that is JSON but for a NaN, a lone surrogate or its encoding, if none of them touch it."""
    mended = text.replace(b"NaN", b"0").replace(b"Infinity", b"0").replace(b"\\ud", b"\\u0").replace(b"\\uD", b"\\u0")
    try:
        value = decode_fields(mended)[key]
        bytes(value).decode()
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, PastLimit, KeyError):
        return None
    as_written = re.compile(rb'"%b"\s*:\s*' % key.encode()).search(text)
    return value if as_written and text.startswith(value, as_written.end()) else None


def kind(value: Raw | bytes) -> str:
    return _KINDS.get(bytes(value)[:1], "a number")


def repeated_key(text: bytes) -> str | None:
    """A key that a valid object has twice at its top level. Slow."""
    seen = set()
    for key in map(decode_string, _keys(text)):
        if key in seen:
            return key
        seen.add(key)
    return None


def _keys(text: bytes) -> Iterator[bytes]:
    depth = 0
    for token in _TOKEN.finditer(_without_escaped_quotes(text)):
        if token[1] is None:
            depth += 1 if token[0] in b"[{" else -1
        elif depth == 1 and token[2]:
            yield text[token.start() : token.end(1)]


def _without_escaped_quotes(text: bytes) -> bytes:
    """Text of the same length in which every quote opens or closes a string."""
    return text.replace(b"\\\\", b"__").replace(b'\\"', b"__")


def _is_too_deep(text: bytes) -> bool:
    structure = _without_escaped_quotes(text).translate(_STEPS, _NOT_STRUCTURE)
    depth = in_string = 0
    for start in range(0, len(structure), 65_536):  # in slices, to bound what split makes
        parts = structure[start : start + 65_536].split(b'"')
        depths = list(accumulate(array("b", b"".join(parts[in_string::2])), initial=depth))
        if max(depths) > MAX_DEPTH:
            return True
        depth, in_string = depths[-1], (in_string + len(parts) - 1) % 2
    return False


def _other_value(value: Raw) -> str:
    if bytes(value).startswith(b'"{'):
        return "this is a string that holds JSON, not a JSON object. Call json.dumps once, not twice."
    return f"this is {kind(value)}, not a JSON object. Write one object a line, with custom_id, url and body."


def _bad_encoding(text: bytes, at: int) -> str:
    if re.match(rb"\xed[\xa0-\xbf][\x80-\xbf]", text[at : at + 3]):
        return _lone_surrogate(text, at)
    return (
        f"byte 0x{text[at]:02X} at column {_column(text, at)} is not UTF-8; the file may be in Windows-1252. "
        'Save it as UTF-8; in Python, open(path, "w", encoding="utf-8").'
    )


def _lone_surrogate(text: bytes, at: int) -> str:
    return (
        f"there is a lone surrogate at column {_column(text, at)}: half of an emoji or the like, "
        "left where text was cut. Remove it, and cut text by whole characters."
    )


def _bad_syntax(text: bytes, complaint: str) -> str:
    place = re.search(r"\(byte (\d+)\)", complaint)
    at = min(int(place[1]), len(text)) if place else len(text)
    if not place or "surrogate" in complaint or "escape" in complaint:  # msgspec may call a surrogate truncation
        escapes = _SURROGATE.finditer(_without_escaped_quotes(text))
        lone = next((escape.start() for escape in escapes if escape[1]), None)
        if lone is not None and lone <= at and b'"' in text[lone:]:
            return _lone_surrogate(text, lone)
    if not place:
        return (
            "the JSON ends too early. Either the line is cut short, or a request runs over several lines: "
            "keep it on one, and write a newline in a string as \\n."
        )
    if "trailing characters" in complaint:
        at -= 1  # msgspec has read one of them
    elif b"\0" < text[at : at + 1] < b" " and _without_escaped_quotes(text[:at]).count(b'"') % 2:
        return f"at column {_column(text, at)}, a JSON string holds a raw tab or control character. {_DUMPS}"
    return f"at column {_column(text, at)}, {_meaning(text[at : at + 16], complaint)}"


def _meaning(found: bytes, complaint: str) -> str:
    if "trailing characters" in complaint:
        if found.removeprefix(b"\xef\xbb\xbf").startswith((b"{", b",{", b", {")):
            return "a second JSON object begins. Put a newline after each request."
        if found.startswith(b"\\n"):
            return "a backslash and an n follow the JSON. Put a real newline after each request."
        if found == b",":
            return "a comma follows the JSON. Remove it: JSONL has none between lines."
    if found.startswith(b"\0"):
        return "a NUL byte is not JSON. The file may be damaged, or partly UTF-16: save all of it as UTF-8."
    for symptom, meaning in _SYMPTOMS.items():
        if re.match(symptom, found):
            return meaning
    general = f"this is not valid JSON. {_DUMPS}"
    return next((meaning for words, meaning in _COMPLAINTS.items() if words in complaint), general)


def _column(text: bytes, at: int) -> int:
    return len(text[:at].decode(errors="ignore")) + 1
