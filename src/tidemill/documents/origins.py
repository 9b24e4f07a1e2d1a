"""Who wrote a version, as its `origin` records it.

An origin packs a *writer* and a *depth*. The writer is the follower that is not to be triggered by the
version. The depth counts the invocations that led to it, each triggered by the one before.
"""

DEPTH_BITS = 20
MAX_DEPTH = (1 << DEPTH_BITS) - 1
_WRITER_BITS = 38
# Format 1 stored a function's whole instance number, which is a CAS and so above every packed origin.
_FIRST_UNPACKED = 1 << 60

NOBODY = 1  # the writer of a version that triggers every follower


def writer_for(instance: int) -> int:
    return instance % (1 << _WRITER_BITS) + NOBODY + 1


def pack(writer: int, depth: int) -> int:
    return writer << DEPTH_BITS | min(depth, MAX_DEPTH)


def writer_of(origin: int) -> int:
    return writer_for(origin) if origin >= _FIRST_UNPACKED else origin >> DEPTH_BITS


def depth_of(origin: int) -> int:
    return 1 if origin >= _FIRST_UNPACKED else origin & MAX_DEPTH


PLAIN = 0  # an application's write of one document, which depends on no other
TRANSACTION = pack(NOBODY, 0)
