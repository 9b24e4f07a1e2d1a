"""Large JSON bodies are stored compressed, as every byte is written twice: to the log, then to the file.

A packed body is one block of LZ4's frame format, with its length before it, and its text ends with
SEPARATOR. So those of a page, end to end, make a frame that expands in one call, giving up the GIL once.
"""

from collections.abc import Sequence
from itertools import chain

import lz4.block
import lz4.frame

from tidemill.store.records import JSON, SEPARATOR

SMALLEST_BYTES = 2000
LARGEST_BYTES = (4 << 20) - len(SEPARATOR)  # that a block can hold
WORTHWHILE_RATIO = 0.8
# A batch's bodies are alike. Once several in a row have not shrunk, only some are tried until one does.
FAILURES_BEFORE_SAMPLING = 4
SAMPLING_STEP = 31
# Stands for a packed body among the others of a page. Neither JSON nor hex has this byte.
PLACEHOLDER = b"\x01"

_LENGTH_BYTES = 4
_FRAME_START = lz4.frame.LZ4FrameCompressor(lz4.frame.BLOCKSIZE_MAX4MB, block_linked=False).begin()
_FRAME_END = bytes(_LENGTH_BYTES)


def pack(bodies: Sequence[bytes], kinds: Sequence[int]) -> tuple[list[int], Sequence[bytes]]:
    """The size that each body had if it is now packed, or else 0; and the bodies to store."""
    sizes = [0] * len(bodies)
    if max(map(len, bodies)) < SMALLEST_BYTES:
        return sizes, bodies
    stored, failures = list(bodies), 0
    for row, body in enumerate(bodies):
        if failures >= FAILURES_BEFORE_SAMPLING and row % SAMPLING_STEP:
            continue
        if SMALLEST_BYTES <= len(body) <= LARGEST_BYTES and kinds[row] == JSON:
            failures += 1
            block = lz4.block.compress(body + SEPARATOR, store_size=False)
            if len(block) < WORTHWHILE_RATIO * len(body):
                sizes[row], stored[row] = len(body), len(block).to_bytes(_LENGTH_BYTES, "little") + block
                failures = 0
    return sizes, stored


def unpack(packed: bytes, size: int) -> bytes:
    text: bytes = lz4.block.decompress(packed[_LENGTH_BYTES:], size + len(SEPARATOR))
    return text[:size]


def unpack_into(body_column: bytes, packed: bytes) -> bytes:
    """The column, with the packed bodies in the places that it keeps for them."""
    try:
        texts: bytes = lz4.frame.decompress(_FRAME_START + packed + _FRAME_END)
    except RuntimeError as error:
        raise ValueError(f"a compressed document cannot be read: {error}") from None
    if len(body_column) == 2 * body_column.count(PLACEHOLDER) - 1:  # it has no others
        return texts[: -len(SEPARATOR)]
    between = body_column.split(PLACEHOLDER)
    return b"".join(chain.from_iterable(zip(between, texts.split(SEPARATOR), strict=True)))
