"""Passwords at rest: only SCRAM's salted keys (RFC 5802), which also check a password sent whole."""

import hashlib
import hmac
import secrets

import msgspec

ALGORITHMS = ("sha512", "sha256", "sha1")
ROUNDS = 15_000
SALT_BYTES = 16


class SaltedKeys(msgspec.Struct, frozen=True):
    salt: bytes
    rounds: int
    stored_key: bytes
    server_key: bytes


def derive(password: str, algorithm: str, salt: bytes, rounds: int) -> SaltedKeys:
    salted = hashlib.pbkdf2_hmac(algorithm, password.encode(), salt, rounds)
    stored_key = hashlib.new(algorithm, hmac.digest(salted, b"Client Key", algorithm)).digest()
    return SaltedKeys(salt, rounds, stored_key, hmac.digest(salted, b"Server Key", algorithm))


def protect(password: str) -> dict[str, SaltedKeys]:
    return {
        algorithm: derive(password, algorithm, secrets.token_bytes(SALT_BYTES), ROUNDS)
        for algorithm in ALGORITHMS
    }


def matches(password: str, known: SaltedKeys) -> bool:
    """Check a password against its SHA-512 keys."""
    return hmac.compare_digest(
        derive(password, "sha512", known.salt, known.rounds).stored_key, known.stored_key
    )
