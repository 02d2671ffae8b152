"""Real servers and factpatch processes, each on a free loopback port."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager, nullcontext
from pathlib import Path

import psycopg
import pytest
import redis

FACTPATCH = str(Path(sys.executable).with_name("factpatch"))
POOLED = bool(os.environ.get("BEHIND_PGBOUNCER"))
"""Whether every test reaches PostgreSQL through PgBouncer."""
# A session is wiped after each transaction, so whatever relies on one fails every time, and not by chance.
_PGBOUNCER = """[databases]
* = host=127.0.0.1 port={server} user=factpatch
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_reset_query_always = 1
server_login_retry = 1
server_idle_timeout = 5
max_client_conn = 500
"""


def until(condition):
    """Waits for a true value and returns it. Only the suite's timeout ends a wait that is in vain."""
    while not (value := condition()):
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and "Z" not in state


@contextmanager
def process(command, **options):
    with subprocess.Popen(command, text=True, **options) as child:
        try:
            yield child
        finally:
            child.terminate()
            try:
                child.wait(60)
            finally:
                child.kill()


@contextmanager
def gateway(arguments, environment):
    """Yields the process of `factpatch serve`, and the address that it prints."""
    with process([FACTPATCH, *arguments], env=os.environ | environment, stdout=subprocess.PIPE) as child:
        yield child, re.search(r"http://\S+", child.stdout.readline())[0]


def program(name, package="Debian: postgresql and redis-server"):
    debian = sorted([*Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), *Path("/usr/sbin").glob(name)])
    if found := shutil.which(name) or (debian and debian[-1]):
        return str(found)
    give_up = pytest.fail if os.environ.get("REQUIRE_SERVERS") else pytest.skip
    return give_up(f"{name} is not installed ({package})")


def _wait_for(child, connect, refusal):
    def answers():
        assert child.poll() is None, f"{child.args[0]} exited"
        try:
            connect()
        except refusal:
            return False
        return True

    until(answers)


class Postgres:
    def __init__(self, folder, options):
        self.port = self._own_port = free_port()
        self.direct_url = self.url()
        self._options = {"cwd": folder, "stdout": subprocess.DEVNULL, **options}
        flags = ["--username=factpatch", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        subprocess.run([program("initdb"), *flags, "data"], check=True, **self._options)

    def start(self):
        listening = ["-h", "127.0.0.1", "-p", str(self._own_port), "-k", ""]
        command = [
            program("postgres"),
            "-D",
            "data",
            *listening,
            "-c",
            "fsync=off",
            "-c",
            "timezone=Asia/Tokyo",
        ]
        self._child = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._options)
        _wait_for(self._child, lambda: self.execute("SELECT 1"), psycopg.OperationalError)

    def stop(self, crash=False):
        """SIGTERM would wait for every client to leave. After a crash, the next start replays the log."""
        self._child.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self._child.wait()

    def url(self, database="postgres"):
        return f"postgresql://factpatch@127.0.0.1:{self.port}/{database}"

    def execute(self, statement):
        with psycopg.connect(self.direct_url, autocommit=True) as connection:
            connection.execute(statement)

    @contextmanager
    def pooled(self):
        """Meanwhile, the URLs that it gives lead through PgBouncer, in transaction mode."""
        port, command = free_port(), [program("pgbouncer", "Debian: pgbouncer")]
        config = Path(self._options["cwd"], f"pgbouncer-{port}.ini")
        config.write_text(_PGBOUNCER.format(server=self._own_port, port=port))
        with process([*command, config], stderr=subprocess.DEVNULL, **self._options) as child:
            _wait_for(child, lambda: socket.create_connection(("127.0.0.1", port)).close(), OSError)
            earlier, self.port = self.port, port
            try:
                yield
            finally:
                self.port = earlier
                # From 1.23 on, SIGTERM waits for every client to leave.
                child.kill()

    def new_database(self, name=None):
        name = name or f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)


@contextmanager
def postgres_server():
    # PostgreSQL refuses to run as root.
    owner = {"user": "nobody"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        if owner:
            shutil.chown(folder, **owner)
        server = Postgres(folder, owner)
        try:
            server.start()
            with server.pooled() if POOLED else nullcontext():
                yield server
        finally:
            server.stop()


@contextmanager
def redis_server(port):
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    url = f"redis://127.0.0.1:{port}/0"
    with process(command, stdout=subprocess.DEVNULL) as child:
        _wait_for(child, redis.Redis.from_url(url).ping, redis.ConnectionError)
        yield url
