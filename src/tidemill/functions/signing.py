"""Signatures as the Standard Webhooks specification defines them, with a symmetric key."""

import base64
import binascii
import hmac
from functools import lru_cache

_KEY_BYTES = range(24, 65)


@lru_cache(64)
def signing_keys(secret: str) -> list[bytes]:
    """Several secrets, with spaces between them, each sign. So one can be replaced without a gap."""
    try:
        texts = [each.removeprefix("whsec_") for each in secret.split()]
        keys = [base64.b64decode(text + "=" * (-len(text) % 4), validate=True) for text in texts]
    except (binascii.Error, ValueError):
        keys = []
    if not keys or any(len(key) not in _KEY_BYTES for key in keys):
        raise ValueError("must be whsec_ and then 24 to 64 random bytes in base64")
    return keys


def signature_headers(secret: str, message_id: str, now: float, body: bytes) -> list[tuple[str, str]]:
    signed = b"%b.%d.%b" % (message_id.encode(), now, body)
    digests = (base64.b64encode(hmac.digest(key, signed, "sha256")).decode() for key in signing_keys(secret))
    return [
        ("webhook-id", message_id),
        ("webhook-timestamp", str(int(now))),
        ("webhook-signature", " ".join(f"v1,{digest}" for digest in digests)),
    ]
