"""Processors that describe a network flow: its direction and its Community ID."""

import hashlib
import struct
from base64 import b64encode
from collections.abc import Callable
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_network
from typing import Any

from tidemill.painless.errors import IllegalArgumentError
from tidemill.painless.java.values import parse_integer, to_text
from tidemill.pipelines.document import Document, Step
from tidemill.pipelines.options import Options
from tidemill.pipelines.paths import Field
from tidemill.pipelines.processors.conversions import parse_ip
from tidemill.pipelines.templates import compile_template, is_template
from tidemill.values.missing import MISSING

_LOCAL = "127.0.0.0/8 ::1 0.0.0.0 :: 255.255.255.255 169.254.0.0/16 fe80::/10"
_PRIVATE = "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 fd00::/8"
_MULTICAST = "224.0.0.0/4 ff00::/8"
_LINK_MULTICAST = "224.0.0.0/24 ff02::/16"
_NAMED_NETWORKS = {
    "loopback": "127.0.0.0/8 ::1",
    "unspecified": "0.0.0.0 ::",
    "private": _PRIVATE,
    "multicast": _MULTICAST,
    "link_local_unicast": "169.254.0.0/16 fe80::/10",
    "link_local_multicast": _LINK_MULTICAST,
    "interface_local_multicast": "ff01::/16",
}
_EVERYTHING_BUT = {
    "unicast": f"{_LOCAL} {_MULTICAST}",
    "global_unicast": f"{_LOCAL} {_MULTICAST}",
    "public": f"{_LOCAL} {_PRIVATE} {_LINK_MULTICAST} ff01::/16",
}
_DIRECTIONS = {
    (True, True): "internal",
    (True, False): "outbound",
    (False, True): "inbound",
    (False, False): "external",
}

_ICMP, _ICMP6 = 1, 58
_WITH_PORTS = {"tcp": 6, "udp": 17, "sctp": 132}
_PROTOCOLS = _WITH_PORTS | {"icmp": _ICMP, "igmp": 2, "gre": 47, "eigrp": 88, "ospf": 89, "pim": 103}
_PROTOCOLS |= {"icmpv6": _ICMP6, "ipv6-icmp": _ICMP6}
_REQUESTS_AND_REPLIES = {
    _ICMP: {8: 0, 13: 14, 15: 16, 10: 9, 17: 18},
    _ICMP6: {128: 129, 130: 131, 133: 134, 135: 136, 139: 140, 144: 145},
}
_ICMP_COUNTERPARTS = {
    p: pairs | {b: a for a, b in pairs.items()} for p, pairs in _REQUESTS_AND_REPLIES.items()
}


@lru_cache(maxsize=1024)
def _network_test(name: str) -> Callable[[IPv4Address | IPv6Address], bool]:
    inverted = name in _EVERYTHING_BUT
    blocks = (_NAMED_NETWORKS | _EVERYTHING_BUT).get(name, name).split(" ")
    networks = [ip_network(block, strict=False) for block in blocks]
    return lambda address: any(address in network for network in networks) != inverted


def _flow_step(options: Options, default_target: str, describe: Callable[..., str | None]) -> Step:
    """`describe` takes the document and both addresses, and gives None if something else is missing."""
    ends = [options.field("source_ip", "source.ip"), options.field("destination_ip", "destination.ip")]
    target, ignore_missing = (
        options.field("target_field", default_target),
        options.flag("ignore_missing", True),
    )

    def step(document: Document) -> None:
        source, destination = (_present(end, document) for end in ends)
        is_known = source is not None and destination is not None
        result = describe(document, parse_ip(source), parse_ip(destination)) if is_known else None
        if result is not None:
            target.set(document, result)
        elif not ignore_missing:
            raise IllegalArgumentError(f"unable to calculate [{default_target}]: a field is missing")

    return step


def _present(field: Field, document: Document) -> Any:
    return None if (value := field.get(document)) is MISSING else value


def build_network_direction(options: Options) -> Step:
    if ("internal_networks" in options) == ("internal_networks_field" in options):
        raise options.error(
            "internal_networks", "or [internal_networks_field] must be specified, but not both"
        )
    field = options.field("internal_networks_field") if "internal_networks_field" in options else None
    texts = options.texts("internal_networks", [])
    for text in texts:
        if not is_template(text):
            options.checked("internal_networks", _network_test, text)
    templates = [compile_template(text) for text in texts]

    def direction(document: Document, source: Any, destination: Any) -> str | None:
        names = _present(field, document) if field else [template(document) for template in templates]
        if names is None:
            return None
        tests = [_network_test(to_text(name)) for name in (names if isinstance(names, list) else [names])]
        return _DIRECTIONS[any(test(source) for test in tests), any(test(destination) for test in tests)]

    return _flow_step(options, "network.direction", direction)


def _number(value: Any, what: str, lowest: int, highest: int) -> int:
    text = to_text(0 if value is None else int(value) if isinstance(value, float) else value)
    if not (text.isdecimal() and lowest <= (number := parse_integer(text, 32)) <= highest):
        raise IllegalArgumentError(f"invalid {what} [{to_text(value)}]")
    return number


def build_community_id(options: Options) -> Step:
    seed = struct.pack(">H", options.integer("seed", 0, 0, 65535))
    iana, transport = (
        options.field("iana_number", "network.iana_number"),
        options.field("transport", "network.transport"),
    )
    ports = [
        options.field("source_port", "source.port"),
        options.field("destination_port", "destination.port"),
    ]
    icmp = [options.field("icmp_type", "icmp.type"), options.field("icmp_code", "icmp.code")]

    def community_id(document: Document, source: Any, destination: Any) -> str | None:
        given = _present(iana, document)
        if given is None and (given := _present(transport, document)) is None:
            return None
        protocol = _PROTOCOLS.get(to_text(given).lower()) or _number(given, "transport protocol", 0, 254)
        numbers: list[int] = []
        is_one_way = False
        if protocol in _WITH_PORTS.values():
            numbers = [_number(_present(port, document), "port", 1, 65535) for port in ports]
        elif protocol in _ICMP_COUNTERPARTS:
            kind, code = (_number(_present(field, document), "ICMP type or code", 0, 255) for field in icmp)
            numbers = [kind, _ICMP_COUNTERPARTS[protocol].get(kind, code)]
            is_one_way = kind not in _ICMP_COUNTERPARTS[protocol]
        addresses = [source.packed, destination.packed]
        if not is_one_way and (addresses[0], numbers[:1]) > (addresses[1], numbers[1:]):
            addresses.reverse()
            numbers.reverse()
        flow = seed + b"".join(addresses) + struct.pack(f">Bx{len(numbers)}H", protocol, *numbers)
        return "1:" + b64encode(hashlib.sha1(flow, usedforsecurity=False).digest()).decode()

    return _flow_step(options, "network.community_id", community_id)
