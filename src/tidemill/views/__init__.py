"""Map/reduce views.

A design document (designs.py) names views, and each distinct definition has one index (index.py). An index
follows its collection in *passes* (updating.py): a pass maps every change since the last one (mapping.py),
sorts the rows, and merges them into a tree of blocks that carry their own reductions (tree.py).
A query (selection.py) reads one published tree (answering.py).
"""

from tidemill.views.errors import BadKey, BadQuery, InvalidDesign, ViewNotFound
from tidemill.views.selection import Selection
from tidemill.views.service import Views

__all__ = ["BadKey", "BadQuery", "InvalidDesign", "Selection", "ViewNotFound", "Views"]
