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
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest
import redis

FACTPATCH = str(Path(sys.executable).with_name("factpatch"))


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


def _program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    if found := shutil.which(name) or (debian and debian[-1]):
        return str(found)
    give_up = pytest.fail if os.environ.get("REQUIRE_SERVERS") else pytest.skip
    return give_up(f"{name} is not installed (Debian: postgresql and redis-server)")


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
    def __init__(self, port):
        self.port = port

    def url(self, database="postgres"):
        return f"postgresql://factpatch@127.0.0.1:{self.port}/{database}"

    def execute(self, statement):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)

    def new_database(self, name=None):
        name = name or f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)


@contextmanager
def postgres_server():
    initdb, postgres = _program("initdb"), _program("postgres")
    # PostgreSQL refuses to run as root.
    owner = {"user": "nobody"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        if owner:
            shutil.chown(folder, **owner)
        quiet = {"cwd": folder, "stdout": subprocess.DEVNULL, **owner}
        flags = ["--username=factpatch", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        subprocess.run([initdb, *flags, "data"], check=True, **quiet)
        server = Postgres(free_port())
        listening = ["-h", "127.0.0.1", "-p", str(server.port), "-k", ""]
        command = [postgres, "-D", "data", *listening, "-c", "fsync=off", "-c", "timezone=Asia/Tokyo"]
        with process(command, stderr=subprocess.DEVNULL, **quiet) as child:
            _wait_for(child, lambda: server.execute("SELECT 1"), psycopg.OperationalError)
            yield server
            # SIGTERM would wait for every client to leave.
            child.send_signal(signal.SIGINT)
            child.wait()


@contextmanager
def redis_server(port):
    command = [_program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    url = f"redis://127.0.0.1:{port}/0"
    with process(command, stdout=subprocess.DEVNULL) as child:
        _wait_for(child, redis.Redis.from_url(url).ping, redis.ConnectionError)
        yield url
