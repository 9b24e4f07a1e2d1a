"""`tidemill.lock`, in Deno's format. Each bundle carries its part, from which `pull` joins it again."""

import re
from typing import Any

import msgspec

from tidemill.client.errors import ClientError
from tidemill.client.files import LOCK_FILE

_LINKS = ("dependencies", "optionalDependencies", "optionalPeers")


def package_name(text: str) -> str:
    """The name in npm:NAME@RANGE/FILE, or in NAME@VERSION."""
    return "".join(re.findall(r"^(?:npm:)?/?((?:@[^/]+/)?[^@/]+)", text))


class Lock(msgspec.Struct):
    version: str
    specifiers: dict[str, str] = {}  # the version that each import stands for
    npm: dict[str, dict[str, Any]] = {}  # by NAME@VERSION

    @staticmethod
    def parse(text: str) -> "Lock":
        try:
            return msgspec.json.decode(text, type=Lock)
        except msgspec.DecodeError as error:
            raise ClientError(f"{LOCK_FILE} is not valid: {error}") from None

    def text(self) -> str:
        tables = {"specifiers": dict(sorted(self.specifiers.items())), "npm": dict(sorted(self.npm.items()))}
        return msgspec.json.format(msgspec.json.encode({"version": self.version, **tables})).decode() + "\n"

    def __or__(self, other: "Lock") -> "Lock":
        return Lock(other.version, self.specifiers | other.specifiers, self.npm | other.npm)

    def only(self, names: set[str]) -> "Lock":
        """The packages of those names, with all that they depend on."""
        part = Lock(
            self.version, {key: it for key, it in self.specifiers.items() if package_name(key) in names}
        )
        # A lock leaves out a version while it has only one, which may not hold once it is joined to another.
        in_full = {package_name(package): package for package in self.npm}
        pending = [f"{package_name(key)}@{version}" for key, version in part.specifiers.items()]
        while pending:
            if (package := pending.pop()) in self.npm and package not in part.npm:
                entry = part.npm[package] = dict(self.npm[package])
                entry.pop("tarball", None)  # the address of this machine's registry
                for link in filter(entry.__contains__, _LINKS):
                    entry[link] = [in_full.get(other, other) for other in entry[link]]
                    pending += [other.rpartition("@npm:")[2] for other in entry[link]]
        return part
