"""From a file's bytes, however they were saved, to UTF-8 in pieces of bounded size."""

import codecs
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain

from headrace.domain.faults import Fault, Unreadable

PIECE = 256 * 1024
_GZIP = b"\x1f\x8b"
_GZIP_FEED = 16 * 1024  # zlib copies the unread input at every member's end, so keep that short
_HEAD = 512  # reaches a tar archive's signature

# With a BOM, or without: JSON begins with ASCII, which the wide encodings pad with NULs.
_WIDE = {
    "utf-32-le": rb"\xff\xfe\0\0|[^\0]\0\0\0[^\0]\0\0\0",
    "utf-32-be": rb"\0\0\xfe\xff|\0\0\0[^\0]\0\0\0[^\0]",
    "utf-16-le": rb"\xff\xfe|[^\0]\0[^\0]\0",
    "utf-16-be": rb"\xfe\xff|\0[^\0]\0[^\0]",
}
_UNPACK = "Unpack it and send the JSONL file itself, plain or gzipped."
_EXPORT = 'Export it as JSONL; in pandas, to_json(path, orient="records", lines=True).'
_NOT_TEXT = {
    rb"PK\x03\x04.*(\[Content_Types\]|_rels/|docProps/|xl/)": f"an Excel (xlsx) or other Office document. {_EXPORT}",
    rb"\xd0\xcf\x11\xe0": f"an Excel (xls) or other Office document. {_EXPORT}",
    rb"PK\x03\x04|PK\x05\x06": f"a zip archive. {_UNPACK}",
    rb"\x1f\x8b": f"gzipped twice. {_UNPACK}",
    rb"BZh[1-9]1AY&SY": f"compressed with bzip2. {_UNPACK}",
    rb"\xfd7zXZ\0": f"compressed with xz. {_UNPACK}",
    rb"\x28\xb5\x2f\xfd": f"compressed with Zstandard. {_UNPACK}",
    rb"7z\xbc\xaf|Rar!\x1a": f"a 7z or RAR archive. {_UNPACK}",
    rb".{257}ustar(\x0000|  \0)": f"a tar archive. {_UNPACK}",
    rb"PAR1[\0-\x1f]": f"a Parquet table. {_EXPORT}",
    rb"ARROW1\0|Obj\x01|SQLite format 3\0": f"an Arrow, Avro or SQLite table. {_EXPORT}",
    rb"\x80[\x04\x05]\x95": f"a Python pickle. {_EXPORT}",
    rb"%PDF-\d|\{\\rtf1": "a PDF or RTF document. Save the requests as plain text, one JSON object a line.",
}


def peek(chunks: Iterable[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The first bytes of a stream, and the whole stream still."""
    rest, taken, head = iter(chunks), [], b""
    for chunk in rest:
        taken.append(chunk)
        head += chunk[: _HEAD - len(head)]
        if len(head) == _HEAD:
            break
    return head, chain(taken, rest)


def is_plain(head: bytes) -> bool:
    """Whether an offset into the file's UTF-8 is an offset into the file."""
    return not head.startswith(_GZIP) and _wide_encoding(head) is None


def as_utf8(chunks: Iterable[bytes], max_bytes: int) -> Iterator[bytes]:
    """A whole file, unzipped and transcoded. A BOM stays, and so do bytes that are not valid."""
    head, pieces = peek(bounded(chunks, max_bytes))
    if head.startswith(_GZIP):
        head, pieces = peek(bounded(_unzipped(pieces), max_bytes, when=" once unzipped"))
    for signature, what in _NOT_TEXT.items():
        if re.match(signature, head, re.DOTALL):
            raise Unreadable(Fault("invalid_json_line", f"The file is not JSONL: it is {what}"))
    encoding = _wide_encoding(head)
    return _transcoded(pieces, encoding) if encoding else pieces


def bounded(chunks: Iterable[bytes], max_bytes: int, *, size: int = 0, when: str = "") -> Iterator[bytes]:
    """The chunks in non-empty pieces of at most PIECE bytes, until `size` and they add up to over `max_bytes`."""
    for chunk in chunks:
        size += len(chunk)
        if size > max_bytes:
            raise Unreadable(too_large(max_bytes, when))
        yield from _sliced(chunk, PIECE)


def past(offset: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A stream from byte `offset` on, in non-empty chunks, where its source can only start at the beginning."""
    for chunk in chunks:
        if offset < len(chunk):
            yield chunk[offset:]
        offset = max(offset - len(chunk), 0)


def too_large(max_bytes: int, when: str = "") -> Fault:
    return Fault("limit_exceeded", f"The file is over {max_bytes:,} bytes{when}. Split it into several batches.")


def _sliced(chunk: bytes, size: int) -> Iterator[bytes]:
    return (chunk[start : start + size] for start in range(0, len(chunk), size))


def _wide_encoding(head: bytes) -> str | None:
    return next((name for name, signature in _WIDE.items() if re.match(signature, head)), None)


def _unzipped(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Every member of a gzip file: `cat a.gz b.gz` and bgzip write several."""
    member = zlib.decompressobj(wbits=31)
    for data in chain.from_iterable(_sliced(piece, _GZIP_FEED) for piece in pieces):
        while True:
            if member.eof:
                if not (data := data.lstrip(b"\0")):  # padding, which gunzip allows too
                    break
                member = zlib.decompressobj(wbits=31)
            try:
                text = member.decompress(data, PIECE)
            except zlib.error:
                raise _damaged("gzip data is damaged") from None
            yield text
            data = member.unused_data if member.eof else member.unconsumed_tail
            if not data and len(text) < PIECE:
                break
    if not member.eof:
        raise _damaged("gzip data is cut short")


def _transcoded(pieces: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    # A lone surrogate is passed on, to be the fault of its line and not of the file.
    decoder = codecs.getincrementaldecoder(encoding)("surrogatepass")
    try:
        for piece in pieces:
            if text := decoder.decode(piece):
                yield text.encode(errors="surrogatepass")
        if text := decoder.decode(b"", final=True):
            yield text.encode(errors="surrogatepass")
    except UnicodeDecodeError:
        raise _damaged(f"{encoding[:6].upper()} text is cut short or mixed with another encoding") from None


def _damaged(how: str) -> Unreadable:
    return Unreadable(Fault("invalid_json_line", f"The file's {how}. Save it again and upload all of it."))
