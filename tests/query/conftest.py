import asyncio

import pytest

from tidemill.documents.catalog import Keyspace
from tidemill.documents.mutations import Put
from tidemill.query.engine import Engine
from tidemill.query.errors import QueryError
from tidemill.query.request import Request
from tidemill.values.json import dumps


class Sql:
    """Runs statements in this process, as a user who may do anything unless told otherwise."""

    def __init__(self, database, folder):
        self.database, self.folder = database, folder

    async def start(self):
        self.engine = await Engine.open(self.database, self.folder)
        self._following = asyncio.create_task(self.engine.indexes.run())

    async def stop(self):
        await self.engine.close()
        self._following.cancel()
        await asyncio.wait([self._following])

    async def columns_catch_up(self):
        for follower in self.engine.columns.followers.all():
            while not await asyncio.to_thread(follower.step, lambda: None):
                pass

    def request(self, statement, *positional, may=lambda *_: True, **options):
        parameters = {str(number): value for number, value in enumerate(positional, 1)}
        return Request(statement, may, parameters | options.pop("named", {}), **options)

    async def __call__(self, statement, *positional, **options):
        return await self.engine.rows(self.request(statement, *positional, **options))

    async def value(self, expression, *positional):
        [value] = await self(f"SELECT RAW {expression}", *positional)
        return value

    async def error(self, statement, *positional, **options):
        with pytest.raises(QueryError) as raised:
            await self(statement, *positional, **options)
        return raised.value

    async def plan(self, statement):
        [plan] = await self(f"EXPLAIN {statement}")
        return dumps(plan).decode()

    async def load(self, bucket, documents):
        """A list gets the keys k0, k1 and so on."""
        pairs = (
            documents.items()
            if isinstance(documents, dict)
            else ((f"k{n}", d) for n, d in enumerate(documents))
        )
        collection = await self.database.catalog.ensure(Keyspace(bucket))
        await self.database.mutate(collection, [Put(key, dumps(document)) for key, document in pairs])
        return collection


@pytest.fixture
async def sql(database, tmp_path):
    running = Sql(database, tmp_path / "columns")
    await running.start()
    yield running
    await running.stop()
