"""The server's side of a SCRAM login (RFC 5802), without channel binding."""

import hashlib
import hmac
import re
import secrets
from base64 import b64decode, b64encode

from tidemill.auth.access import Unauthenticated
from tidemill.auth.passwords import ALGORITHMS, SaltedKeys
from tidemill.auth.users import Users

MECHANISMS = {f"SCRAM-{algorithm.upper()}".encode(): algorithm for algorithm in ALGORITHMS}

_FIRST = re.compile(rb"([ny],(?:a=[^,]*)?,)(n=([^,]+),r=([^,]+).*)", re.DOTALL)
_FINAL = re.compile(
    rb"(c=([^,]*),r=([^,]*).*),p=((?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)"
)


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

    async def finish(self, message: bytes, address: str) -> bytes:
        """Check the client's proof, and return the server's."""
        final = _FINAL.fullmatch(message)
        if final is None or final[2] != b64encode(self._header) or final[3] != self._nonce:
            raise Unauthenticated("The last SCRAM message is malformed")
        transcript = b",".join([self._first, self.challenge, final[1]])

        async def is_proved() -> bool:
            stored_key = self._keys().stored_key
            signature = hmac.digest(stored_key, transcript, self._algorithm)
            client_key = bytes(a ^ b for a, b in zip(b64decode(final[4]), signature, strict=False))
            return hmac.compare_digest(hashlib.new(self._algorithm, client_key).digest(), stored_key)

        await self._users.throttle.attempt(address, self.name, is_proved)
        return b"v=" + b64encode(hmac.digest(self._keys().server_key, transcript, self._algorithm))

    def _keys(self) -> SaltedKeys:
        return self._users.salted_keys(self.name, self._algorithm)
