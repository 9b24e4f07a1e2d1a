"""How large an index is."""

from typing import NamedTuple

from tidemill.store import Reader

SAMPLE_DOCUMENTS = 100


class Size(NamedTuple):
    documents: int
    mean_bytes: float  # of the latest documents' JSON

    @property
    def bytes(self) -> int:
        return round(self.documents * self.mean_bytes)


def measure(reader: Reader, collection: int, now: float) -> Size:
    return Size(reader.count(collection, now), mean_bytes(reader, collection))


def mean_bytes(reader: Reader, collection: int) -> float:
    heads = reader.heads(collection)
    partition = heads.index(max(heads))
    for after in (max(heads[partition] - SAMPLE_DOCUMENTS, 0), 0):  # the latest may all be tombstones
        page = reader.changes(collection, partition, after, SAMPLE_DOCUMENTS)
        if sizes := [len(body) for body in page.bodies if body]:
            return sum(sizes) / len(sizes)
    return 0
