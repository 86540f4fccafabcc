"""The custom_ids seen so far, at 13 bytes each."""

from collections import defaultdict
from hashlib import blake2b

_MARK = 8
_NUMBER = 5
_RECORD = _MARK + _NUMBER


class TakenIds:
    """A set of 80-bit digests, each with its line.

    Two bytes of a digest choose a bucket, where the other eight are stored and searched at C speed. Among
    20,000,000 ids, two share a digest in about one file of six billion.
    """

    def __init__(self) -> None:
        self._buckets: defaultdict[int, bytearray] = defaultdict(bytearray)

    def take(self, custom_id: str, number: int) -> int | None:
        """Takes the id for line `number`, or returns the line that has it already."""
        digest = blake2b(custom_id.encode(), digest_size=_MARK + 2).digest()
        bucket, mark = self._buckets[digest[-1] << 8 | digest[-2]], digest[:_MARK]
        at = bucket.find(mark)
        while at > 0 and at % _RECORD:  # a match across two records is none
            at = bucket.find(mark, at + 1)
        if at >= 0:
            return int.from_bytes(bucket[at + _MARK : at + _RECORD])
        bucket += mark + number.to_bytes(_NUMBER)
        return None
