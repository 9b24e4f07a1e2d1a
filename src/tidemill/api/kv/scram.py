"""The server's side of a SCRAM login (RFC 5802), without channel binding."""

import hashlib
import hmac
import re
import secrets
from base64 import b64decode, b64encode

from tidemill.auth.access import Unauthenticated
from tidemill.auth.passwords import ALGORITHMS, ROUNDS, SaltedKeys
from tidemill.auth.users import Users

MECHANISMS = {f"SCRAM-{algorithm.upper()}".encode(): algorithm for algorithm in ALGORITHMS}

_FIRST = re.compile(rb"([ny],(?:a=[^,]*)?,)(n=([^,]+),r=([^,]+).*)", re.DOTALL)
_FINAL = re.compile(
    rb"(c=([^,]*),r=([^,]*).*),p=((?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)"
)
_SALT_BYTES = 16


class Exchange:
    """Made from the client's first message. Send it `challenge`, and give its answer to `finish`."""

    def __init__(self, users: Users, algorithm: str, message: bytes) -> None:
        first = _FIRST.fullmatch(message)
        if first is None:
            raise Unauthenticated("The first SCRAM message is malformed")
        self._header, self._first, name, nonce = first.groups()
        self._users, self._algorithm = users, algorithm
        self.name = name.decode().replace("=2C", ",").replace("=3D", "=")
        self._nonce = nonce + secrets.token_hex(16).encode()
        keys = self._keys()
        self.challenge = b"r=%b,s=%b,i=%d" % (self._nonce, b64encode(keys.salt), keys.rounds)

    def finish(self, message: bytes) -> bytes:
        """Check the client's proof, and return the server's."""
        final = _FINAL.fullmatch(message)
        if final is None or final[2] != b64encode(self._header) or final[3] != self._nonce:
            raise Unauthenticated("The last SCRAM message is malformed")
        keys, transcript = self._keys(), b",".join([self._first, self.challenge, final[1]])
        signature = hmac.digest(keys.stored_key, transcript, self._algorithm)
        client_key = bytes(a ^ b for a, b in zip(b64decode(final[4]), signature, strict=False))
        if not hmac.compare_digest(hashlib.new(self._algorithm, client_key).digest(), keys.stored_key):
            raise Unauthenticated("The user name or password is wrong")
        return b"v=" + b64encode(hmac.digest(keys.server_key, transcript, self._algorithm))

    def _keys(self) -> SaltedKeys:
        user = self._users.registry.get(self.name)
        if user is not None and self._algorithm in user.keys:
            return user.keys[self._algorithm]
        # An unknown user gets a steady salt like any other, and keys that no proof matches.
        salt = hmac.digest(self._users.local_token.encode(), self.name.encode(), self._algorithm)
        return SaltedKeys(salt[:_SALT_BYTES], ROUNDS, b"", b"")
