"""Run by `factpatch migrate` on its connection, and by the `alembic` command on the settings' database."""

from alembic import context
from sqlalchemy import Connection

from factpatch.app.settings import Settings
from factpatch.app.store.db import Store
from factpatch.app.store.tables import Row


def run(connection: Connection) -> None:
    context.configure(connection=connection, target_metadata=Row.metadata, render_as_batch=True)
    context.run_migrations()


if given := context.config.attributes.get("connection"):
    run(given)
else:
    with Store(Settings()).transition() as session:
        run(session.connection())
