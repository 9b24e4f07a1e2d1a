"""How SDKs get, insert, replace and remove a document once their transaction has run a query.

They send `EXECUTE __get` and its kin, with a keyspace, a key and perhaps a value as positional parameters.
"""

from typing import Annotated

import msgspec

from tidemill.auth.access import Action
from tidemill.documents import errors, staging
from tidemill.documents.catalog import DEFAULT, Keyspace
from tidemill.documents.mutations import Put, Remove
from tidemill.documents.open_transactions import OpenTransaction, OpenTransactions
from tidemill.documents.rules import check_key
from tidemill.query.errors import Code, QueryError, unsupported
from tidemill.query.request import Request
from tidemill.store import JSON
from tidemill.values.json import Json, dumps

_ACTIONS: dict[object, Action] = {
    "EXECUTE __get": "select",
    "EXECUTE __insert": "insert",
    "EXECUTE __update": "update",
    "EXECUTE __delete": "delete",
}


class _Ids(msgspec.Struct):
    attempt: Annotated[str, msgspec.Meta(max_length=100)] = msgspec.field(name="atmpt")


class _Staged(msgspec.Struct):
    id: str
    bkt: str
    scp: str = DEFAULT
    coll: str = DEFAULT


class SdkData(msgspec.Struct):
    """The parameter `txdata`."""

    id: _Ids | None = None
    mutations: list[_Staged] | None = None
    cas: int = msgspec.field(default=0, name="scas")


def includes(statement: object) -> bool:
    return isinstance(statement, str) and statement in _ACTIONS


async def run(
    registry: OpenTransactions, transaction: OpenTransaction, request: Request, data: SdkData | None
) -> list[Json]:
    action, parameters = _ACTIONS[request.statement], request.parameters
    name, key = parameters.get("1"), parameters.get("2")
    if (
        type(name) is not str
        or type(key) is not str
        or (action in ("insert", "update") and "3" not in parameters)
    ):
        raise QueryError(Code.BAD_VALUE, "args must be a keyspace, a key and, for a write, a value.")
    check_key(key)
    keyspace = Keyspace.parse(name.removeprefix("default:"))
    request.require(action, *keyspace)
    collection = registry.database.catalog.collection(keyspace)
    if action == "select":
        found = (await transaction.documents.get(collection, [key])).get(key)
        transaction.measure()
        if found is not None and found.kind != JSON:
            raise unsupported("A binary document, in a transaction that has run a query,")
        return [{"scas": str(found.cas), "doc": msgspec.Raw(found.body)}] if found else []
    if request.read_only:
        raise QueryError(Code.READ_ONLY, "The request is read-only and cannot accept a write statement.")
    cas = data.cas if data else 0
    mutation: Put | Remove
    if action == "delete":
        mutation = Remove(key, cas=cas)
    elif action == "insert":
        mutation = Put(key, dumps(parameters["3"]), mode="insert")
    else:
        body = dumps(parameters["3"])
        mutation = Put(key, body, mode="replace", preserve_expiry=True, preserve_xattrs=True, cas=cas)
    try:
        cas = await staging.write_as_read(transaction, collection, mutation)
    except errors.Exists as error:
        raise QueryError(Code.DUPLICATE_KEY, f"Duplicate Key: {error}") from None
    return [] if action == "delete" else [{"scas": str(cas), "doc": parameters["3"]}]
