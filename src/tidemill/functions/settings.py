"""A function's settings, and those that hold for all functions."""

from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta

from tidemill.functions.errors import invalid

S = TypeVar("S", bound=msgspec.Struct)

Seconds = Annotated[int, Meta(ge=1, le=86_400)]
Count = Annotated[int, Meta(ge=0)]


class Settings(msgspec.Struct, frozen=True):
    description: str = ""
    dcp_stream_boundary: Literal["everything", "from_now"] = "everything"
    delivery: Literal["every", "latest"] = "every"
    execution_timeout: Seconds = 60
    on_deploy_timeout: Seconds = 60
    language: Literal["javascript", "typescript"] = "javascript"
    language_compatibility: Literal["6.0.0", "6.5.0", "6.6.2", "7.2.0"] = "7.2.0"
    timer_context_size: Annotated[int, Meta(ge=20, le=20 << 20)] = 100 << 10
    worker_count: Annotated[int, Meta(ge=1, le=64)] = 1
    retry_attempts: Annotated[int, Meta(ge=0, le=100)] = 0
    transient_retry_attempts: Annotated[int, Meta(ge=0, le=100)] = (
        10  # after a CurlError or endless conflicts
    )
    retry_backoff: Annotated[float, Meta(gt=0, le=3600)] = 1.0  # seconds, doubling with each attempt
    send_concurrency: Annotated[int, Meta(ge=1, le=1024)] = 64  # on each node
    send_retry_seconds: Annotated[float, Meta(ge=0, le=30 * 86_400)] = 86_400
    allow_recursion: bool = False
    max_depth: Annotated[int, Meta(ge=1, le=1_000_000)] = 256
    handler_headers: tuple[str, ...] | None = ("'use strict';",)
    handler_footers: tuple[str, ...] | None = ()
    lcb_inst_capacity: Annotated[int, Meta(ge=1, le=100)] = 10
    curl_max_allowed_resp_size: Count = 100  # MB
    app_log_max_size: Annotated[int, Meta(ge=1024)] = 40 << 20
    allow_sync_documents: bool = True
    allow_transaction_mutations: bool = False

    # Stored and returned for Couchbase's clients. None of them can change a result here.
    n1ql_consistency: Literal["none", "request"] = "none"
    n1ql_prepare_all: bool = False
    log_level: Literal["INFO", "ERROR", "WARNING", "DEBUG", "TRACE"] = "INFO"
    cpp_worker_thread_count: Count = 2
    lcb_retry_count: Count = 0
    lcb_timeout: Count = 5
    bucket_cache_size: Count = 64 << 20
    bucket_cache_age: Count = 1000
    app_log_max_files: Count = 10
    enable_applog_rotation: bool = True
    app_log_dir: str | msgspec.UnsetType = msgspec.UNSET
    user_prefix: str | msgspec.UnsetType = msgspec.UNSET
    cursor_aware: bool | msgspec.UnsetType = msgspec.UNSET
    checkpoint_interval: int | msgspec.UnsetType = msgspec.UNSET
    tick_duration: int | msgspec.UnsetType = msgspec.UNSET
    num_timer_partitions: int | msgspec.UnsetType = msgspec.UNSET
    sock_batch_size: int | msgspec.UnsetType = msgspec.UNSET
    cursor_checkpoint_timeout: int | msgspec.UnsetType = msgspec.UNSET
    high_seq_check_interval: int | msgspec.UnsetType = msgspec.UNSET
    max_unacked_bytes: float | msgspec.UnsetType = msgspec.UNSET
    max_unacked_count: int | msgspec.UnsetType = msgspec.UNSET
    message_flush_time: int | msgspec.UnsetType = msgspec.UNSET
    max_parallel_vb: int | msgspec.UnsetType = msgspec.UNSET


EDITABLE_WHILE_DEPLOYED = ("description", "log_level", "timer_context_size")


class Config(msgspec.Struct, frozen=True):
    enable_debugger: bool = False
    allow_interbucket_recursion: bool = False
    enable_curl: bool = True
    function_size: Annotated[int, Meta(ge=1024, le=16 << 20)] = 1 << 20  # bytes of code
    ram_quota: Count = 256  # stored and returned only


def merged(current: S, changes: Any) -> S:
    """The settings with some replaced. Names that are not known are ignored, as in Couchbase."""
    if not isinstance(changes, dict):
        raise invalid("Settings must be a JSON object")
    if changes.get("dcp_stream_boundary") == "from_prior":
        raise invalid("dcp_stream_boundary from_prior is not supported: choose everything or from_now")
    try:
        return msgspec.convert(msgspec.to_builtins(current) | changes, type(current))
    except msgspec.ValidationError as error:
        raise invalid(f"A setting is not valid: {error}") from None
