"""Gateways and workers on real PostgreSQL and Redis, and the faults that can be done to them."""

import os
import signal
import time
from contextlib import ExitStack, contextmanager, suppress

import redis
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from factpatch.app.settings import Settings
from factpatch.app.store.migrate import open_store
from factpatch.app.store.tables import JobRow, WorkerRow
from tests.service import forking, servers
from tests.service.servers import until

GATEWAYS, WORKERS = 2, 3
LEASE_SECONDS = 3


class Cluster:
    """Each fault is over when its method returns. It then says whether it caught a job in the middle."""

    def __init__(self, stack, folder, checkpoints, prepare):
        self._stack, self._prepare = stack, prepare
        self._postgres = stack.enter_context(servers.postgres_server())
        self.settings = Settings(
            data_dir=folder,
            database_url=self._postgres.new_database(),
            redis_url=stack.enter_context(servers.redis_server(servers.free_port())),
            artifacts_url=None,
            model_roots=[checkpoints],
            port=0,
            workers=0,
            threads=1,
            lease_seconds=LEASE_SECONDS,
            log_level="error",
        )
        self.store = open_store(self.settings)
        stack.callback(self.store.engine.dispose)
        self._gateways = [self._start_gateway() for _ in range(GATEWAYS)]
        self._workers = [self._start_worker() for _ in range(WORKERS)]

    @property
    def urls(self):
        return [url for _, url in self._gateways]

    def exits(self):
        """The codes of the processes that have ended by themselves."""
        codes = [child.poll() for child, _ in self._gateways] + [child.exitcode for child in self._workers]
        return [code for code in codes if code is not None]

    def stop_processes(self):
        for child in [*self._workers, *(child for child, _ in self._gateways)]:
            child.kill()

    def kill_worker(self, rng):
        index, job = self._busy_worker(rng)
        self._workers[index].kill()
        self._workers[index].join()
        self._workers[index] = self._start_worker()
        return job is not None

    def freeze_worker(self, rng):
        """It wakes once another worker has its job or has ended it, and then tries to go on."""
        index, job = self._busy_worker(rng)
        until(lambda: job is None or self._has_passed_on(job))
        time.sleep(rng.choice([0, 0.2, 1]))
        os.kill(self._workers[index].pid, signal.SIGCONT)
        return job is not None

    def kill_gateway(self, rng):
        index, busy = rng.randrange(GATEWAYS), self._soon_running()
        self._gateways[index][0].kill()
        self._gateways[index] = self._start_gateway()
        return busy

    def wipe_redis(self, rng):
        busy = self._soon_running()
        with redis.Redis.from_url(self.settings.redis_url) as client:
            client.flushall()
        return busy

    def restart_postgres(self, rng):
        """By a crash or in order, for less than a lease or for more."""
        busy = self._soon_running()
        self._postgres.stop(crash=rng.random() < 0.5)
        time.sleep(rng.choice([0, LEASE_SECONDS + 1]))
        self._postgres.start()
        return busy

    def _busy_worker(self, rng):
        """It is frozen before its job is read again, so that job is surely the one that it holds."""
        for _ in range(20):
            if not self._soon_running():
                break
            time.sleep(rng.random() / 10)
            for index in rng.sample(range(WORKERS), WORKERS):
                pid = self._workers[index].pid
                if pid in self._running():
                    os.kill(pid, signal.SIGSTOP)
                    if job := self._running().get(pid):
                        return index, job
                    os.kill(pid, signal.SIGCONT)
        return rng.randrange(WORKERS), None

    def _running(self):
        """Each busy worker's job and fence, by its pid."""
        query = select(WorkerRow.pid, JobRow.id, JobRow.claims).join(JobRow, JobRow.worker == WorkerRow.id)
        with suppress(OperationalError), self.store.read() as session:
            return {pid: (id, fence) for pid, id, fence in session.execute(query)}
        return {}

    def _soon_running(self):
        deadline = time.monotonic() + 3 * LEASE_SECONDS
        until(lambda: self._running() or time.monotonic() > deadline)
        return time.monotonic() <= deadline

    def _has_passed_on(self, held):
        with self.store.read() as session:
            job = session.scalars(select(JobRow).filter_by(id=held[0])).one()
        return job.finished_at is not None or job.claims > held[1]

    def _start_gateway(self):
        return self._stack.enter_context(servers.gateway(["serve"], self.settings.environment()))

    def _start_worker(self):
        return self._stack.enter_context(forking.worker(self.settings, self._prepare))


FAULTS = [
    Cluster.kill_worker,
    Cluster.freeze_worker,
    Cluster.kill_gateway,
    Cluster.wipe_redis,
    Cluster.restart_postgres,
]


@contextmanager
def open_cluster(folder, checkpoints, prepare=None):
    with ExitStack() as stack:
        yield Cluster(stack, folder, checkpoints, prepare)
