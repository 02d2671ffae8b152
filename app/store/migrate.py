from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy.exc import OperationalError

from factpatch.app.errors import Conflict, NotFound, Unavailable
from factpatch.app.settings import Settings
from factpatch.app.store.db import Store


def open_store(settings: Settings) -> Store:
    """The store, brought to the newest schema. Several processes may do so at once."""
    store = Store(settings)
    config = Config()
    config.set_main_option("script_location", "factpatch.migrations:")
    try:
        with store.transition() as session:
            config.attributes["connection"] = session.connection()
            command.upgrade(config, "head")
    except OperationalError as error:
        raise Unavailable("no-database", f"Cannot open the database: {error.orig}") from error
    except CommandError as error:
        raise Conflict(
            "unknown-schema", f"A newer factpatch wrote this database ({error}). Upgrade factpatch."
        ) from error
    return store


def open_existing(settings: Settings) -> Store:
    """For a command that would mislead if it ran on a new, empty database."""
    if settings.database_url is None and not settings.sqlite_file.is_file():
        detail = f"{settings.data_dir} holds no database. Give the service's --data-dir or its variables."
        raise NotFound("no-database", detail)
    return open_store(settings)
