"""Writing an object of any size with flat memory, in a way that another invocation can carry on."""

from headrace.aws.s3 import JSONL, Objects
from headrace.domain.batches import Draft
from headrace.domain.files import Location

SMALLEST_PART = 8 << 20  # S3 wants 5 MiB of every part but the last


def part_size_for(size: int) -> int:
    return max(SMALLEST_PART, size // 9000)  # S3 takes 10,000 parts


class Writer:
    """`draft` and `tail` are all its state. The same content always falls into the same parts."""

    def __init__(self, objects: Objects, location: Location, part_size: int, draft: Draft, tail: bytes = b"") -> None:
        self.location, self.draft, self.tail = location, draft, bytearray(tail)
        self._objects, self._part_size = objects, part_size

    def write(self, content: bytes) -> None:
        self.tail += content
        self.draft.size += len(content)
        if len(self.tail) >= self._part_size:
            self._send_part()

    def close(self) -> None:
        """Make the object appear. Safe to repeat from the same state."""
        if not self.draft.upload_id:
            self._objects.write(self.location, bytes(self.tail), JSONL)
        elif self._objects.head(self.location) is None:
            if self.tail:
                self._send_part()
            parts = self._objects.parts(self.location, self.draft.upload_id)[: self.draft.parts]
            self._objects.complete_multipart(self.location, self.draft.upload_id, parts)

    def _send_part(self) -> None:
        draft = self.draft
        draft.upload_id = draft.upload_id or self._objects.begin_multipart(self.location)
        self._objects.write_part(self.location, draft.upload_id, draft.parts + 1, bytes(self.tail))
        draft.parts += 1
        self.tail.clear()
