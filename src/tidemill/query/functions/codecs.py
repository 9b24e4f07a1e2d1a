"""Functions that encode a value: JSON text, base64, compression and hashes."""

import base64
import hashlib
import zlib
from functools import lru_cache

from tidemill.query.functions.encoding import encode
from tidemill.query.functions.table import (
    MAX_CHARACTERS,
    Anything,
    FunctionError,
    Present,
    Valued,
    check_size,
    option,
    scalar,
)
from tidemill.values.collation import Binary
from tidemill.values.json import Json, JsonError, loads

_HASHES = {"md5", "sha224", "sha256", "sha384", "sha512", "sha512/224", "sha512/256"}
_IEEE = 0xEDB88320
_POLYNOMIALS = {"ieee": _IEEE, "castagnoli": 0x82F63B78, "koopman": 0xEB31D82E}
_WORD = 0xFFFFFFFF


def _bytes_of(value: Json) -> bytes:
    return value if type(value) is Binary else encode(value, sort_names=True)


@scalar("encode_json", "json_encode")
def encode_json(value: Anything) -> str:
    text = encode(value, sort_names=True)
    check_size(len(text), MAX_CHARACTERS, "ENCODE_JSON")
    return text.decode()


@scalar("decode_json", "json_decode")
def decode_json(text: str) -> Anything:
    try:
        return loads(text)
    except (JsonError, RecursionError):
        return None


@scalar("encoded_size")
def encoded_size(value: Anything) -> int:
    return len(_bytes_of(value))


@scalar("base64_encode", "base64", "encode_base64")
def encode_base64(value: Present) -> str:
    raw = _bytes_of(value)
    check_size(len(raw), MAX_CHARACTERS, "BASE64_ENCODE")
    return base64.b64encode(raw).decode()


@scalar("base64_decode", "decode_base64")
def decode_base64(text: str) -> Anything:
    try:
        raw = base64.b64decode(text, validate=True)
    except ValueError:
        return None
    try:
        return loads(raw)
    except (JsonError, RecursionError, UnicodeDecodeError):
        return Binary(raw)


@scalar("compress")
def compress(text: str) -> str:
    return base64.b64encode(zlib.compress(text.encode())).decode()


@scalar("uncompress")
def uncompress(text: str) -> str | None:
    inflater = zlib.decompressobj()
    try:
        raw = inflater.decompress(base64.b64decode(text, validate=True), MAX_CHARACTERS + 1)
    except (ValueError, zlib.error):
        return None
    check_size(len(raw), MAX_CHARACTERS, "UNCOMPRESS")
    return raw.decode(errors="replace") if inflater.eof else None


@scalar("hashbytes")
def hash_bytes(value: Valued, options: Anything = None) -> str | None:
    options = {"algorithm": options} if type(options) is str else options or {}
    if type(options) is not dict:
        return None
    data = value.encode() if type(value) is str else _bytes_of(value)
    algorithm = option(options, "algorithm", "sha256").lower().replace("sha-", "sha")
    if algorithm == "crc32":
        return f"{_crc32(data, _polynomial(options.get('polynomial'))):08x}"
    if algorithm == "md4":
        raise FunctionError("HASHBYTES() does not support md4.")
    return hashlib.new(algorithm.replace("/", "_"), data).hexdigest() if algorithm in _HASHES else None


def _polynomial(given: Json) -> int:
    try:
        return (given if type(given) is int else int(given, 0)) & _WORD
    except (TypeError, ValueError):
        return _POLYNOMIALS.get(str(given).lower(), _IEEE)


@lru_cache(len(_POLYNOMIALS))
def _crc_table(polynomial: int) -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [crc >> 1 ^ (polynomial if crc & 1 else 0) for crc in table]
    return table


def _crc32(data: bytes, polynomial: int) -> int:
    if polynomial == _IEEE:
        return zlib.crc32(data)
    table, crc = _crc_table(polynomial), _WORD
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8
    return crc ^ _WORD
