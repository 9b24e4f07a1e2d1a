"""A bucket's settings, from the form that sets them to the description that shows them.

Only `maxTTL` and `flushEnabled` change what Tidemill does. The others tune Couchbase's storage engines. They
are checked, kept and shown, so that a provisioning script reads back what it wrote.
"""

from collections.abc import Mapping
from typing import Any

from tidemill.api import topology
from tidemill.api.web import boolean, integer
from tidemill.documents.catalog import MAX_TTL_SECONDS, Bucket
from tidemill.documents.errors import Invalid

Form = Mapping[str, bytes]

_CHOICES = {
    "bucketType": ("membase", "couchbase", "ephemeral"),
    "storageBackend": ("couchstore", "magma"),
    "evictionPolicy": ("valueOnly", "fullEviction", "noEviction", "nruEviction"),
    "compressionMode": ("passive", "active", "off"),
    "conflictResolutionType": ("seqno", "lww"),
    "durabilityMinLevel": ("none", "majority", "majorityAndPersistActive", "persistToMajority"),
}
_HIGHEST = {
    "ramQuotaMB": 2**32 - 1,
    "replicaNumber": 3,
    "historyRetentionBytes": 2**64 - 1,
    "historyRetentionSeconds": 2**32 - 1,
}
_SWITCHES = ("replicaIndex", "historyRetentionCollectionDefault")

_DEFAULTS: dict[str, Any] = {name: choices[0] for name, choices in _CHOICES.items()} | {
    "ramQuotaMB": 100,
    "replicaNumber": 0,
    "replicaIndex": False,
}
_MAGMA_DEFAULTS = {
    "historyRetentionCollectionDefault": True,
    "historyRetentionBytes": 0,
    "historyRetentionSeconds": 0,
}


def bucket_options(form: Form, current: Mapping[str, Any]) -> dict[str, Any]:
    """The catalog's arguments for a bucket that has the `current` settings."""
    options: dict[str, Any] = {"settings": _settings(form)}
    backend = {**current, **options["settings"]}.get("storageBackend")
    if backend != "magma" and _MAGMA_DEFAULTS.keys() & form.keys():
        raise Invalid("History retention can be set only for a bucket whose storageBackend is magma")
    if "maxTTL" in form:
        options["max_ttl"] = integer(form, "maxTTL", 0, 0, MAX_TTL_SECONDS)
    if "flushEnabled" in form:
        options["flush_enabled"] = boolean(form, "flushEnabled")
    return options


def describe(bucket: Bucket) -> dict[str, Any]:
    settings = _DEFAULTS | bucket.settings
    if settings["bucketType"] == "ephemeral":
        settings |= {"evictionPolicy": "noEviction"} | bucket.settings
        del settings["storageBackend"]
    elif settings["storageBackend"] == "magma":
        settings = _MAGMA_DEFAULTS | settings
    quota = settings.pop("ramQuotaMB") << 20
    return settings | {
        "name": bucket.name,
        "uuid": bucket.uuid,
        "maxTTL": bucket.max_ttl,
        "quota": {"ram": quota, "rawRAM": quota},
        "numVBuckets": topology.VBUCKETS,
        "bucketCapabilities": topology.capabilities(bucket),
    }


def _settings(form: Form) -> dict[str, Any]:
    if form.get("conflictResolutionType") == b"custom":
        # The SDKs know this refusal by Couchbase's words for it.
        raise Invalid(
            "Custom conflict resolution is supported only with developer preview enabled; Tidemill has none"
        )
    if "ramQuota" in form:
        form = {**form, "ramQuotaMB": form["ramQuota"]}
    settings: dict[str, Any] = {name: form[name].decode() for name in _CHOICES if name in form}
    for name, choice in settings.items():
        if choice not in _CHOICES[name]:
            raise Invalid(
                f"{name} {choice[:100]!r} is not supported: it must be one of {', '.join(_CHOICES[name])}"
            )
    if settings.get("bucketType") == "couchbase":
        settings["bucketType"] = "membase"
    settings |= {name: integer(form, name, 0, 0, high) for name, high in _HIGHEST.items() if name in form}
    return settings | {name: boolean(form, name) for name in _SWITCHES if name in form}
