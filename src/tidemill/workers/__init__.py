"""Worker processes: their pool, their framing, and V8 workers that run users' JavaScript with no permissions.

Python and a V8 worker exchange *messages*: frames whose parts are UTF-8 text. The first part is a JSON header
and the others are bulk data. A conversation:

    to worker    {"method": "run", "milliseconds": 60000, "request": {...}}  parts...
    from worker  {"ask": "read", "request": {...}}                           parts...   (any number of times)
    to worker    {...}                                                       parts...
    from worker  {"reply": {...}}                                            parts...

What the methods mean is up to the *program*, a folder of modules that shares a context with the user's
code (see runtime/worker.js). That code can tamper with the program, so a worker's messages are checked
like any other input.
"""

from tidemill.workers.pool import WorkerPool
from tidemill.workers.suspects import Suspects
from tidemill.workers.syntax import ScriptError, check_syntax
from tidemill.workers.worker import Message, Worker, WorkerDied

__all__ = ["Message", "ScriptError", "Suspects", "Worker", "WorkerDied", "WorkerPool", "check_syntax"]
