"""The geoip processor: looks an address up in an MMDB file from the server's geoip folder."""

import time
from ipaddress import ip_network
from pathlib import Path
from typing import Any

import maxminddb

from tidemill.painless.errors import IllegalArgumentError
from tidemill.pipelines.document import Document, Step
from tidemill.pipelines.options import Options
from tidemill.pipelines.processors.conversions import parse_ip
from tidemill.pipelines.processors.fields import append_to
from tidemill.values.missing import MISSING

RECHECK_SECONDS = 1
"""How soon a file that is added, replaced or removed takes effect."""

_TRAITS = "isp organization user_type connection_type domain mobile_country_code mobile_network_code"
_FLAGS = {
    "hosting_provider": "is_hosting_provider",
    "tor_exit_node": "is_tor_exit_node",
    "anonymous_vpn": "is_anonymous_vpn",
    "anonymous": "is_anonymous",
    "public_proxy": "is_public_proxy",
    "residential_proxy": "is_residential_proxy",
}
_COUNTRY_PARTS = {"iso_code": "iso_code", "name": "names.en", "in_european_union": "is_in_european_union"}
_PLACES = {
    **{
        f"{c}_{part}": f"{c}.{at}"
        for c in ("country", "registered_country")
        for part, at in _COUNTRY_PARTS.items()
    },
    **{name: name for name in _TRAITS.split()},
    **_FLAGS,
    "continent_code": "continent.code",
    "continent_name": "continent.names.en",
    "region_name": "subdivisions.names.en",
    "city_name": "city.names.en",
    "timezone": "location.time_zone",
    "accuracy_radius": "location.accuracy_radius",
    "postal_code": "postal.code",
    "asn": "autonomous_system_number",
    "organization_name": "autonomous_system_organization",
    "isp_organization_name": "organization",
}
"""Where each property sits in a record, at its top or under `traits`."""
_COMPUTED = ("ip", "network", "location", "region_iso_code")
_COUNTRY_DEFAULTS = ["continent_name", "country_name", "country_iso_code"]
_CITY_DEFAULTS = [*_COUNTRY_DEFAULTS, "region_iso_code", "region_name", "city_name", "location"]
_ASN_DEFAULTS = ["ip", "asn", "organization_name", "network"]
_DEFAULTS = {
    "city": _CITY_DEFAULTS,
    "enterprise": _CITY_DEFAULTS,
    "country": _COUNTRY_DEFAULTS,
    "asn": _ASN_DEFAULTS,
    "isp": [*_ASN_DEFAULTS, "isp", "isp_organization_name", "mobile_country_code", "mobile_network_code"],
    "anonymous-ip": list(_FLAGS),
    "connection-type": ["connection_type"],
    "domain": ["domain"],
}


class _Database:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._next_check = 0.0
        self._version: tuple[int, int] | None = None
        self.reader: maxminddb.Reader | None = None
        self.default_properties: list[str] = []
        self.ip_version = 4

    def refresh(self) -> None:
        if self._path is None or time.monotonic() < self._next_check:
            return
        status = self._path.stat() if self._path.is_file() else None
        version = (status.st_mtime_ns, status.st_size) if status else None
        if version != self._version:
            self.reader = self._open(self._path) if version else None
            self._version = version
        self._next_check = time.monotonic() + RECHECK_SECONDS

    def _open(self, path: Path) -> maxminddb.Reader:
        try:
            reader = maxminddb.open_database(path)
        except (maxminddb.InvalidDatabaseError, OSError, ValueError):
            raise IllegalArgumentError(f"[{path.name}] is not a readable MMDB file") from None
        kind, self.ip_version = reader.metadata().database_type, reader.metadata().ip_version
        for word, properties in _DEFAULTS.items():
            if word in kind.lower():
                self.default_properties = properties
                return reader
        raise IllegalArgumentError(f"[{path.name}] has the unsupported database type [{kind}]")


def _at(record: Any, place: str) -> Any:
    for key in place.split("."):
        if isinstance(record, list):
            record = record[-1] if record else None  # the most specific subdivision
        record = record.get(key) if isinstance(record, dict) else None
    return record


def _property(name: str, record: Any, address: str, prefix_length: int) -> Any:
    if name == "ip":
        return address
    if name == "network":
        return str(ip_network((address, prefix_length), strict=False))
    if name == "location":
        latitude, longitude = _at(record, "location.latitude"), _at(record, "location.longitude")
        return None if latitude is None or longitude is None else {"lat": latitude, "lon": longitude}
    if name == "region_iso_code":
        country, region = _at(record, "country.iso_code"), _at(record, "subdivisions.iso_code")
        return f"{country}-{region}" if country and region else None
    value = _at(record, _PLACES[name])
    if value is None:
        value = _at(record, f"traits.{_PLACES[name]}")
    return bool(value) if name in _FLAGS else value


def _build(options: Options, default_target: str) -> Step:
    source, target = options.source_and_target(default_target)
    name, folder = (
        options.text("database_file", "GeoLite2-City.mmdb"),
        options.compilation.environment.geoip_folder,
    )
    if Path(name).name != name or "\0" in name:
        raise options.error("database_file", "must be the name of a file in the geoip folder")
    wanted = options.choices("properties", [*_COMPUTED, *_PLACES])
    first_only, ignore_missing = options.flag("first_only", True), options.flag("ignore_missing")
    options.flag("download_database_on_pipeline_creation")  # nothing is ever downloaded
    database, tags = _Database(folder / name if folder else None), options.field_at("tags")

    def locate(reader: maxminddb.Reader, value: Any) -> dict[str, Any] | None:
        address = parse_ip(value)
        if address.version > database.ip_version:
            return None
        record, prefix_length = reader.get_with_prefix_len(address)
        names = (wanted or database.default_properties) if record else []
        found = {name: _property(name, record, str(address), prefix_length) for name in names}
        return {name: value for name, value in found.items() if value is not None} or None

    def step(document: Document) -> None:
        value = source.get(document)
        if value is MISSING or value is None:
            if ignore_missing:
                return
            raise source.reject(document, value, "String")
        database.refresh()
        if database.reader is None:
            append_to(tags, document, [f"_geoip_database_unavailable_{name}"])
            return
        places = [locate(database.reader, item) for item in (value if isinstance(value, list) else [value])]
        if any(places):
            target.set(
                document, places if isinstance(value, list) and not first_only else next(filter(None, places))
            )

    return step


def build_geoip(options: Options) -> Step:
    return _build(options, "geoip")


def build_ip_location(options: Options) -> Step:
    return _build(options, "ip_location")
