"""Where each service listens."""

from typing import NamedTuple, Self


class Ports(NamedTuple):
    management: int = 8091
    views: int = 8092
    query: int = 8093
    eventing: int = 8096
    elastic: int = 9200
    kv: int = 11210

    @classmethod
    def with_offset(cls, offset: int) -> Self:
        return cls(*(port + offset for port in cls()))
