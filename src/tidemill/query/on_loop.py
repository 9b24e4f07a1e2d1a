"""How much input a query may take and still be trusted to run on the event loop.

The clock is looked at only between steps, and a query that was quick last time may now be given other
parameters or documents. So what one step can be handed is bounded beforehand, in bytes.
"""

import math
from collections import Counter

from tidemill.query.syntax import statements as s
from tidemill.query.syntax import tree as t

ON_LOOP_BYTES = 256 << 10
"""For a query that looks at its input once."""
# The share of that left to a query that goes over an array, and to one that sets each part against another.
_LOOP_SHARE = 1 / 4
_PAIRING_SHARE = 1 / 16

# These can make much out of little.
_UNBOUNDED = (t.Call, t.UserCall, t.Evaluate, t.TextSearch, t.Keyspace, t.Keyspaces, t.Comprehension)


def on_loop_bytes(statement: t.Statement) -> int:
    """Of request and documents together. 0 if the query always needs a thread."""
    mentions: Counter[t.Var | t.Parameter] = Counter()
    documents: set[t.Var] = set()
    share = 1.0
    for node in t.walk(statement, subqueries=True):
        if isinstance(node, _UNBOUNDED) or (isinstance(node, t.With) and node.step):
            return 0
        match node:
            case t.Var() | t.Parameter():
                mentions[node] += 1
            case t.Source(t.Stored(), variable):
                documents.add(variable)
            case t.Quantified(_, loops, condition):
                is_closed = t.variables(condition) <= {loop.variable for loop in loops}
                share *= _LOOP_SHARE if is_closed else _PAIRING_SHARE
            case s.Assignment(loops=(_, *_)) | s.Merge():
                return 0
            case t.Join() | t.Window() | t.Subquery(_, (_, *_)):
                share *= _PAIRING_SHARE
    # One mention of a variable is its declaration.
    uses = {name: max(count - 1, 1) if isinstance(name, t.Var) else count for name, count in mentions.items()}
    inputs = {name for name in uses if isinstance(name, t.Parameter) or name in documents}
    # Other variables may be made of each other, as in `LET b = [a, a], c = [b, b]`, so their uses multiply.
    repeats = max(map(uses.__getitem__, inputs), default=1) * math.prod(
        count for name, count in uses.items() if name not in inputs
    )
    return int(ON_LOOP_BYTES * share) // repeats
