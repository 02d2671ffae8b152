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


def name_of(settings: Settings, given: str) -> str:
    """An endpoint's name, from that or from its URL. A URL only chooses among those that are listed."""
    if given in settings.endpoints or "://" not in given:
        named(settings, given, "endpoint")
        return given
    names = [name for name, each in settings.endpoints.items() if _root(each.url) == _root(given)]
    if len(names) > 1:
        detail = f"Several endpoints have that URL. Name one of them: {', '.join(names)}."
        raise Invalid("ambiguous-endpoint", detail, field="endpoint")
    if not names:
        raise Invalid(
            "unknown-endpoint",
            f"No endpoint has that URL, and the service asks only those that its operator lists: "
            f"{', '.join(settings.endpoints) or 'none'}. Start it with "
            """FACTPATCH_ENDPOINTS='{"NAME": {"url": "URL", "model": "MODEL"}}'.""",
            field="endpoint",
        )
    return names[0]


def _root(url: str) -> str:
    return url.rstrip("/").removesuffix("/v1")
