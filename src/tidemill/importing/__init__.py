"""Files to documents: works out how a CSV, JSON or JSON Lines file is laid out, and streams its rows.

A file is read twice. The first pass settles each column's type from all of its values and finds what makes
the whole file unreadable, so neither the order of the rows nor a late surprise changes what is stored.
The second pass yields documents.
"""

from tidemill.importing.model import Batch, FileError, Options, Record, Rejected
from tidemill.importing.source import Source, describe, first_rows, open_source
from tidemill.importing.structure import STRUCTURE_PARAMETERS, find_structure

__all__ = [
    "STRUCTURE_PARAMETERS",
    "Batch",
    "FileError",
    "Options",
    "Record",
    "Rejected",
    "Source",
    "describe",
    "find_structure",
    "first_rows",
    "open_source",
]
