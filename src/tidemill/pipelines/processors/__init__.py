"""The processors, by family. Each is a function `build_<type>` from its options to a step.

A family is imported when a pipeline first uses it.
"""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from tidemill.painless.errors import ParseError

if TYPE_CHECKING:
    from tidemill.pipelines.document import Step
    from tidemill.pipelines.options import Options

_FAMILIES = {
    "fields": "set append remove rename dot_expander",
    "strings": "lowercase uppercase trim gsub split join sort urldecode html_strip",
    "conversions": "convert bytes",
    "structured": "json kv csv",
    "dissect": "dissect",
    "grok": "grok redact",
    "dates": "date date_index_name",
    "control": "foreach pipeline drop fail terminate reroute",
    "scripts": "script",
    "fingerprint": "fingerprint",
    "web": "uri_parts registered_domain user_agent",
    "network": "network_direction community_id",
    "geoip": "geoip ip_location",
    "enrich": "enrich",
}
PROCESSOR_TYPES = {kind: family for family, kinds in _FAMILIES.items() for kind in kinds.split()}


def factory(kind: str) -> Callable[["Options"], "Step"]:
    if kind not in PROCESSOR_TYPES:
        raise ParseError(f"No processor type exists with name [{kind}]")
    family = import_module(f"{__name__}.{PROCESSOR_TYPES[kind]}")
    build: Callable[[Options], Step] = getattr(family, f"build_{kind}")
    return build
