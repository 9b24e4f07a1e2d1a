"""Finding an order in which a history's operations, run one at a time, see exactly what they saw.

A document is modelled as its last writer, and the tag that scans look for. An operation is a list of events:

    ["read", key, writer or None]    ["scan", tag, {key: writer}]    ["write", key, tag]    ["delete", key]
"""

from collections import Counter
from typing import NamedTuple

# The search looks this far ahead of the earliest operation that is left, and at this many states in all.
# Both can only make it miss an order: one that it finds has been replayed in full.
WINDOW = 64
MOST_STATES = 100_000


class Operation(NamedTuple):
    id: str
    events: list


class NotSerializable(AssertionError):
    pass


def replay(operation, documents):
    """The documents after the operation, or None if it would have seen something else."""
    documents = documents.copy()
    for event in operation.events:
        match event:
            case ["read", key, writer]:
                if documents.get(key, (None,))[0] != writer:
                    return None
            case ["scan", tag, found]:
                if {key: writer for key, (writer, its_tag) in documents.items() if its_tag == tag} != found:
                    return None
            case ["write", key, tag]:
                documents[key] = (operation.id, tag)
            case ["delete", key]:
                documents.pop(key, None)
            case _:
                raise ValueError(event)
    return documents


def serial_order(initial, operations, final):
    """Their ids, in an order that leads from the initial documents to the final ones.

    The search tries the given order first, so it is quick if that is about the order of their commits.
    """
    versions_seen = [_versions_seen(operation) for operation in operations]
    readers_left = Counter(version for seen in versions_seen for version in seen)

    def moves(done, documents):
        """Which operations can come next. None may replace a version that another has yet to see."""
        earliest = (~done & done + 1).bit_length() - 1
        for number in range(earliest, min(earliest + WINDOW, len(operations))):
            if not done >> number & 1 and (after := replay(operations[number], documents)) is not None:
                replaced = [(key, writer) for key, (writer, _) in documents.items() - after.items()]
                if all(readers_left[it] == (it in versions_seen[number]) for it in replaced):
                    yield number, after

    order, done, longest, visited = [], 0, [], set()
    stack = [(moves(0, initial), initial)]
    while stack and len(visited) < MOST_STATES:
        choices, documents = stack[-1]
        if len(order) == len(operations) and documents == final:
            return [operations[number].id for number in order]
        number, after = next(choices, (None, None))
        if number is None:
            stack.pop()
            if order:
                done ^= 1 << order[-1]
                readers_left.update(versions_seen[order.pop()])
        elif (state := (done | 1 << number, frozenset(after.items()))) not in visited:
            visited.add(state)
            done |= 1 << number
            order.append(number)
            readers_left.subtract(versions_seen[number])
            stack.append((moves(done, after), after))
            if len(order) > len(longest):
                longest = order.copy()
    stuck = [operations[number] for number in sorted(set(range(len(operations))) - set(longest))[:5]]
    raise NotSerializable(
        f"No serial order was found beyond {len(longest)} of {len(operations)} operations. Next would be:\n"
        + "\n".join(map(str, stuck or ["the final documents, which differ"]))
    )


def _versions_seen(operation):
    """Those that others wrote."""
    seen = set()
    for kind, subject, *details in operation.events:
        if kind == "read":
            seen.add((subject, details[0]))
        elif kind == "scan":
            seen.update(details[0].items())
    return {(key, writer) for key, writer in seen if writer != operation.id}
