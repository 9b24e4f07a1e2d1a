"""The fingerprint processor: a digest of chosen fields, byte for byte the one Elasticsearch computes."""

import hashlib
import struct
from base64 import b64encode
from collections.abc import Callable, Iterator
from typing import Any

import mmh3

from tidemill.painless.errors import IllegalArgumentError
from tidemill.painless.java.values import Float, JavaObject, code_units, type_name
from tidemill.pipelines.document import Document, Step
from tidemill.pipelines.options import Options
from tidemill.values.missing import MISSING

_METHODS: dict[str, Callable[[bytes], bytes]] = {
    "MD5": lambda data: hashlib.md5(data, usedforsecurity=False).digest(),
    "SHA-1": lambda data: hashlib.sha1(data, usedforsecurity=False).digest(),
    "SHA-256": lambda data: hashlib.sha256(data).digest(),
    "SHA-512": lambda data: hashlib.sha512(data).digest(),
    "MurmurHash3": lambda data: struct.pack(">qq", *mmh3.hash64(data)),
}
_LAYOUTS = {"Integer": "<i", "Long": "<q", "Double": "<d", Float.__name__: "<f"}


def _leaves(value: Any) -> Iterator[bytes]:
    if isinstance(value, str):
        yield value.encode()
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    elif isinstance(value, dict):
        for key in sorted(value, key=code_units):
            yield key.encode()
            yield from _leaves(value[key])
    elif isinstance(value, JavaObject):
        yield from _leaves(value.to_json())
    elif value is None or isinstance(value, bool):
        yield b"" if value is None else b"\1" if value else b"\2"
    else:
        try:
            yield struct.pack(_LAYOUTS[type_name(value)], value)
        except (KeyError, struct.error):
            raise IllegalArgumentError(f"cannot take the fingerprint of [{value}]") from None


def build_fingerprint(options: Options) -> Step:
    fields = [options.field_at(text) for text in sorted(options.texts("fields"), key=code_units)]
    target, salt = options.field("target_field", "fingerprint"), options.text("salt", "").encode()
    digest, ignore_missing = (
        _METHODS[options.choice("method", _METHODS, "SHA-1")],
        options.flag("ignore_missing"),
    )
    options.compilation.typed = True

    def step(document: Document) -> None:
        values = []
        for field in fields:
            if (value := field.get(document)) is not MISSING and value is not None:
                values.append(value)
            elif not ignore_missing:
                raise IllegalArgumentError(
                    f"missing field [{field.path(document).text}] when calculating fingerprint"
                )
        if values:
            target.set(document, b64encode(digest(b"\0".join([salt, *_leaves(values)]))).decode())

    return step
