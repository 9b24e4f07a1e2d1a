"""SQL++ values in a view's entries, and in the keys of its rows."""

from collections.abc import Sequence

import msgspec
from msgspec.msgpack import Ext

from tidemill.documents.rules import MAX_KEY_BYTES
from tidemill.materialized.step import digest
from tidemill.query.functions.encoding import encode
from tidemill.values.collation import MISSING, Binary
from tidemill.values.json import Json

# MessagePack extensions. JSON would lose these, and NaN too.
_MISSING, _BINARY, _LARGE_INTEGER = range(3)


def _extension(value: Json) -> Ext:
    return Ext(_MISSING, b"") if value is MISSING else Ext(_BINARY, bytes(value))


def _from_extension(code: int, data: memoryview) -> Json:
    if code == _LARGE_INTEGER:
        return int.from_bytes(data, signed=True)
    return MISSING if code == _MISSING else Binary(data)


_encode = msgspec.msgpack.Encoder(enc_hook=_extension).encode
unpack = msgspec.msgpack.Decoder(ext_hook=_from_extension).decode


def pack(value: Json) -> bytes:
    try:
        return _encode(value)
    except OverflowError:
        return _encode(_with_large_integers(value))


def _with_large_integers(value: Json) -> Json:
    if type(value) is int and value.bit_length() > 63:
        return Ext(_LARGE_INTEGER, value.to_bytes(value.bit_length() // 8 + 1, signed=True))
    if isinstance(value, list | tuple):
        return list(map(_with_large_integers, value))
    if isinstance(value, dict):
        return {name: _with_large_integers(each) for name, each in value.items()}
    return value


def row_key(parts: Sequence[Json]) -> str:
    """A lone string is itself. Anything else is written as an array, and so no two rows share a key."""
    if len(parts) == 1 and type(key := parts[0]) is str and key and key[0] != "[" and "\0" not in key:
        text = key.encode()
    else:
        text = _spelt(list(parts))
    return text.decode() if len(text) <= MAX_KEY_BYTES else f"[#{digest(text).hex()}]"


def _spelt(value: Json) -> bytes:
    """As JSON, but with a spelling of their own for the values that JSON lacks."""
    if type(value) is list:
        return b"[%b]" % b",".join(map(_spelt, value))
    if type(value) is dict:
        return b"{%b}" % b",".join(encode(name) + b":" + _spelt(value[name]) for name in sorted(value))
    if type(value) is Binary:
        return b"0x" + value.hex().encode()
    if type(value) is float:
        return repr(int(value) if value.is_integer() else value).encode()
    return b"missing" if value is MISSING else encode(value)
