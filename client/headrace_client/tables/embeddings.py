"""Embedding a column, many rows to a call."""

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from headrace_client.tables.cells import Chunk, as_text, is_blank, to_json
from headrace_client.tables.columns import find_column
from headrace_client.tables.task import Kept, Request, RowError, body_fields, tokens_in


class _Vector(msgspec.Struct):
    embedding: str | list[float]
    index: int | None = None


class _Reply(msgspec.Struct):
    data: list[_Vector]


_decode = msgspec.json.Decoder(_Reply).decode


class Embeddings:
    endpoint = "/v1/embeddings"
    per_call = 32  # the most that Text Embeddings Inference takes by default
    per_row = 1
    adds = pa.schema([("embedding", pa.list_(pa.float32()))])

    def __init__(self, column: str, body: Mapping[str, object] | None) -> None:
        self._column, self.wanted = column, [column]
        self.fields = {"encoding_format": "base64"} | body_fields(body, {"input": "Use --column."})

    def bind(self, names: Sequence[str]) -> None:
        self._column = find_column(self._column, names)

    def requests(self, chunk: Chunk, numbers: Iterable[int]) -> Iterator[Request | RowError]:
        for cell in chunk.values(self._column):
            if is_blank(cell):
                yield RowError("empty_input", "the cell is empty.")
            else:
                text = as_text(cell)
                yield Request(to_json(text), len(text))

    def body(self, requests: Sequence[bytes]) -> dict[str, Any]:
        return self.fields | {"input": list(map(msgspec.Raw, requests))}

    def split(self, reply: bytes, sizes: Sequence[int]) -> list[Kept]:
        try:
            items = enumerate(_decode(reply).data)
            vectors = {place if item.index is None else item.index: _float32(item.embedding) for place, item in items}
        except ValueError as error:
            raise RowError("invalid_answer", "the reply's vectors are not numbers.") from error
        if sorted(vectors) != list(range(len(sizes))):
            raise RowError("invalid_answer", "the reply does not have one vector for each text.")
        density = tokens_in(reply)[0] / sum(sizes)  # the call's tokens are shared out by length
        return [Kept(vectors[n], round(size * density), 0) for n, size in enumerate(sizes)]

    def parse(self, value: bytes) -> bytes:
        return value

    def columns(self, parsed: Sequence[Any]) -> list[pa.Array]:
        offsets = pa.array(accumulate((len(vector or b"") // 4 for vector in parsed), initial=0), pa.int32())
        numbers = pa.array(np.frombuffer(b"".join(filter(None, parsed)), "<f4"))
        failed = pa.array([vector is None for vector in parsed], pa.bool_())
        return [pa.ListArray.from_arrays(offsets, numbers, mask=failed)]

    def movable_size(self, sample: Sequence[Chunk]) -> int:
        return 0


def _float32(embedding: str | list[float]) -> bytes:
    if isinstance(embedding, str):
        vector = np.frombuffer(base64.b64decode(embedding), "<f4")
    else:
        vector = np.array(embedding, "<f4")
    if not (vector.size and np.isfinite(vector).all()):
        raise ValueError
    return vector.tobytes()
