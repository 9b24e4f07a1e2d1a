"""The server's own log, on standard error: one event a line, as text or as JSON."""

import json
import logging
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

# What a record has before a caller adds fields with `extra`.
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


def start_logging(form: LogFormat) -> None:
    handler = logging.StreamHandler()
    text = _TextFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s")
    handler.setFormatter(_JsonFormatter() if form == LogFormat.JSON else text)
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("httpx").setLevel(logging.WARNING)  # it would log every URL that a handler calls


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if name not in _STANDARD}


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = (f" {name}={json.dumps(value, default=str)}" for name, value in _fields(record).items())
        return super().formatMessage(record) + "".join(fields)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        event = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_fields(record),
        }
        if record.exc_info:
            event["exception"] = self.formatException(record.exc_info)
        return json.dumps(event, default=str)
