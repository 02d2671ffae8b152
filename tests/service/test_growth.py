"""What is done often does not grow with the stored jobs. SQLite's steps are counted, so nothing is timed."""

from sqlalchemy import Engine, event

from tests.service import backlog
from tests.service.site import open_site


def test_hot_queries_take_no_more_steps_with_ten_times_the_jobs(tmp_path, checkpoints):
    steps = []

    def count_steps(connection):
        if str(tmp_path) in str(connection.engine.url):
            connection.connection.set_progress_handler(lambda: steps.append(1), 20)

    def measured(total):
        backlog.grow(site.store, total, at_once=200)
        queued = [site.api.edit(backlog.BUSY) for _ in range(2)]
        event.listen(Engine, "engine_connect", count_steps)
        try:
            for name, work in backlog.hot_work(site.api, site.store, queued[-1]["id"]).items():
                steps.clear()
                work()
                yield name, len(steps)
        finally:
            event.remove(Engine, "engine_connect", count_steps)
        site.clear()

    with open_site(tmp_path, checkpoints) as site:
        backlog.begin(site, checkpoints / "a/tiny")
        few, many = dict(measured(200)), dict(measured(2000))
    assert sum(few.values()) > len(few)
    assert {name: (few[name], found) for name, found in many.items() if found > 2 * few[name] + 10} == {}
