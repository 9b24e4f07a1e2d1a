import asyncio

from kv.wire import Wire, packet, upsert

from tidemill.api.kv.codes import Op, Status
from tidemill.api.kv.connection import KvService
from tidemill.auth.access import Role
from tidemill.auth.users import Users
from tidemill.documents.open_transactions import OpenTransactions


async def test_an_open_connection_has_the_users_current_rights(store, database):
    users = await Users.open(store)
    await users.create_first("password")
    for name in ("mine", "theirs"):
        await database.catalog.create_bucket(name)
    await users.save("ann", "secret", [Role("data_writer", "mine")], [])
    write, read = upsert(b"k", b"1"), packet(Op.GET, b"k")
    lock, elsewhere = packet(Op.GET_AND_LOCK, b"k", extras=bytes(4)), packet(Op.SELECT_BUCKET, b"theirs")
    allowed, refused = Status.SUCCESS, Status.NO_ACCESS

    async with KvService(users, OpenTransactions(database), {}) as service:
        listener = await asyncio.get_running_loop().create_server(service, "127.0.0.1")
        with Wire(listener.sockets[0].getsockname()[1]) as wire:
            await asyncio.to_thread(wire.log_in, "mine", "ann", "secret")
            assert await asyncio.to_thread(wire.statuses, write, read, elsewhere) == [
                allowed,
                allowed,
                refused,
            ]
            await users.save("ann", "secret", [Role("data_reader", "mine")], [])
            assert await asyncio.to_thread(wire.statuses, read, write, lock) == [allowed, refused, refused]
            await users.remove("ann")
            assert await asyncio.to_thread(wire.statuses, read) == [refused]
            await users.save("ann", "another", [Role("admin")], [])
            assert await asyncio.to_thread(wire.statuses, read) == [refused]
        listener.close()
