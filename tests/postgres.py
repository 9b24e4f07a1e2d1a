"""A real PostgreSQL server on loopback, for tests and benchmarks."""

import atexit
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import psycopg

# With TIDEMILL_TEST_STORE=postgresql, every store and server of the tests is on PostgreSQL.
EVERYWHERE = os.environ.get("TIDEMILL_TEST_STORE") == "postgresql"
MISSING = "PostgreSQL is not installed (on Debian or Ubuntu: apt install postgresql)"


def programs():
    """The folder of the server's programs, or None. Debian keeps it off the PATH."""
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *filter(None, [shutil.which("initdb")])]
    return Path(found[0]).resolve().parent if found else None


class Postgres:
    """A new server in a temporary folder. Unless it is `durable`, it outlives a crash but not a power cut."""

    def __init__(self, *, durable=True, **settings):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.password = secrets.token_hex(8)
        self.url = self.url_of("postgres")
        self.settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "max_connections": 300,
            "fsync": "on" if durable else "off",
            **settings,
        }
        # PostgreSQL refuses to run as root.
        self._owner = "nobody" if os.geteuid() == 0 else None

    def url_of(self, database):
        return f"postgresql://tidemill:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of a new, empty database."""
        name = "d" + secrets.token_hex(6)
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url_of(name)

    @property
    def pid(self):
        return int((self.folder / "data" / "postmaster.pid").read_text().split()[0])

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log", "log")

    def stop(self, mode="fast"):
        """The mode `immediate` is a crash: the next start recovers from the log."""
        self._run("pg_ctl", "stop", "--wait", "--mode", mode)

    def _run(self, program, *arguments):
        command = [programs() / program, "--pgdata", "data", *arguments]
        done = subprocess.run(command, cwd=self.folder, user=self._owner, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def __enter__(self):
        assert programs(), MISSING
        self.folder = Path(tempfile.mkdtemp(prefix="tidemill-postgres-"))
        (self.folder / "password").write_text(self.password)
        if self._owner:
            shutil.chown(self.folder, self._owner)
        login = ["--username=tidemill", "--pwfile=password", "--auth=scram-sha-256"]
        self._run("initdb", *login, "--encoding=UTF8", "--locale=C", "--no-sync")
        with (self.folder / "data" / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in self.settings.items())
        self.start()
        return self

    def __exit__(self, *_):
        if (self.folder / "data" / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.folder)


@cache
def shared():
    """One server for all tests that leave it running. Each takes a database of its own."""
    postgres = Postgres(durable=False).__enter__()
    atexit.register(postgres.__exit__)
    return postgres
