"""Replaying and discarding dead letters. Without an id, each works on all that the function has."""

from functools import partial

from tidemill.functions.deployment import retries_of_function
from tidemill.functions.errors import FunctionError, Refusal
from tidemill.functions.lifecycle import Function
from tidemill.functions.records import Letter, Records, decode_letter
from tidemill.functions.service import Functions
from tidemill.store import Claims, Reader, Transaction

LETTERS_AT_ONCE = 1000


async def get(functions: Functions, function: Function, letter_id: str) -> Letter:
    return decode_letter(await functions.database.store.read(partial(_stored, function, letter_id)))


async def replay(functions: Functions, function: Function, letter_id: str | None) -> int:
    """Queue the letters for another attempt, and return how many. One that fails again comes back."""
    if function.state == "undeployed":
        message = (
            f"Function: {function.definition.identity} is undeployed. Deploy it to replay its dead letters."
        )
        raise FunctionError(Refusal.ERR_APP_NOT_DEPLOYED, message)
    return await _take(functions, function, letter_id, replaying=True)


async def discard(functions: Functions, function: Function, letter_id: str | None) -> int:
    return await _take(functions, function, letter_id, replaying=False)


async def _take(functions: Functions, function: Function, letter_id: str | None, *, replaying: bool) -> int:
    store, space = functions.database.store, Records(function.uid).letter_space
    retries = retries_of_function(functions.database, function)
    # Failures write their letters under the claims of the function's records.
    claims = Claims(names=[*retries.all_claims, *map(Records(function.uid).claim, range(store.partitions))])

    def take(after: bytes, transaction: Transaction) -> list[bytes]:
        if letter_id is None:
            entries = transaction.entry_page(space, after + b"\0", None, LETTERS_AT_ONCE)
        else:
            entries = [(letter_id.encode(), _stored(function, letter_id, transaction))]
        if replaying:
            current = functions.get(function.definition.identity)
            if (current.instance, current.state == "undeployed") != (function.instance, False):
                raise FunctionError(
                    Refusal.ERR_APP_NOT_DEPLOYED, "The function was undeployed during the replay"
                )
            retries.schedule(transaction, [decode_letter(letter).retry_at(0) for _, letter in entries])
        transaction.delete_entries(space, [key for key, _ in entries])
        return [key for key, _ in entries]

    total, after = 0, b""
    while taken := await store.transact(claims, partial(take, after), background=True):
        total, after = total + len(taken), taken[-1]
        if letter_id is not None:
            break
    return total


def _stored(function: Function, letter_id: str, reader: Reader) -> bytes:
    letter = reader.get_entry(Records(function.uid).letter_space, letter_id.encode())
    if letter is None:
        raise FunctionError(Refusal.ERR_DEAD_LETTER_NOT_FOUND, f"Dead letter {letter_id} not found")
    return letter
