"""Endpoints come from the operator's settings. A request can only name one."""

from factpatch.app.errors import Invalid
from factpatch.app.schemas.endpoints import Endpoint
from factpatch.app.settings import Settings


def named(settings: Settings, name: str, field: str) -> Endpoint:
    if name not in settings.endpoints:
        known = ", ".join(settings.endpoints) or "none"
        detail = f"There is no endpoint {name!r}. The operator names them in FACTPATCH_ENDPOINTS: {known}."
        raise Invalid("unknown-endpoint", detail, field=field, value=name)
    return settings.endpoints[name]
