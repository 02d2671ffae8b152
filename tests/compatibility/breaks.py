"""The ways in which a new surface would break a program that was written against an old one."""

import math

_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_EXACT = ("pattern", "format", "multipleOf", "uniqueItems")
_INNER = {"items": "[]", "additionalProperties": ".*", "propertyNames": " keys"}
_ANY = [{"type": kind} for kind in ("null", "boolean", "number", "string", "array", "object")]


def between(name, old, new):
    return sorted(set((of_openapi if name == "openapi" else of_signatures)(old, new)))


def of_signatures(old, new):
    for name, was in old.items():
        if (now := new.get(name)) is None:
            yield f"{name} is gone"
            continue
        for parameter, kind in was.get("named", {}).items():
            if parameter not in now.get("named", {}):
                yield f"{name}: {parameter} is gone"
            elif (found := now["named"][parameter]) != kind and (kind, found) != ("value", "values"):
                yield f"{name}: {parameter} was a {kind}, and is a {found}"
        if bool(was) != bool(now):
            yield f"{name} is another kind of thing"
        positional = was.get("positional", [])
        if now.get("positional", [])[: len(positional)] != positional:
            yield f"{name}: the positional parameters have moved"
        for parameter in set(now.get("required", ())) - set(was.get("required", ())):
            yield f"{name}: {parameter} is newly required"


def of_openapi(old, new):
    requests, replies = _Schemas(old, new, sent=True), _Schemas(old, new, sent=False)
    for path, operations in old["paths"].items():
        for method, was in operations.items():
            route = f"{method.upper()} {path}"
            if (now := new["paths"].get(path, {}).get(method)) is None:
                yield f"{route} is gone"
                continue
            if now["operationId"] != was["operationId"]:
                yield f"{route}: its operationId has changed"
            if now.get("security") and not was.get("security"):
                yield f"{route}: a key is newly required"
            yield from requests.compare(f"{route} parameters", _parameters(was), _parameters(now))
            before, after = was.get("requestBody", {}), now.get("requestBody", {})
            if after.get("required") and not before.get("required"):
                yield f"{route}: a body is newly required"
            yield from requests.contents(f"{route} body", before, after)
            for status, reply in was["responses"].items():
                if status in now["responses"]:
                    yield from replies.contents(f"{route} {status}", reply, now["responses"][status])
                else:
                    yield f"{route}: status {status} is gone"


def _parameters(operation):
    """As the schema of one object."""
    named = {f"{each['in']} {each['name']}": each for each in operation.get("parameters", ())}
    return {
        "type": "object",
        "properties": {name: each["schema"] for name, each in named.items()},
        "required": [name for name, each in named.items() if each.get("required")],
    }


class _Schemas:
    """What is `sent` must take all that it took. A reply must hold all that it held, in the same types."""

    def __init__(self, old, new, *, sent):
        self._old, self._new, self._sent = old["components"]["schemas"], new["components"]["schemas"], sent
        self._entered = set()

    def contents(self, where, old, new):
        for media, was in old.get("content", {}).items():
            if (now := new.get("content", {}).get(media)) is None:
                yield f"{where}: {media} is gone"
            else:
                yield from self.compare(where, was.get("schema", {}), now.get("schema", {}))

    def compare(self, where, old, new):
        if old == new == {} or (id(old), id(new)) in self._entered:
            return []
        self._entered.add((id(old), id(new)))
        found = list(self._unions(where, _choices(old, self._old), _choices(new, self._new)))
        self._entered.remove((id(old), id(new)))
        return found

    def _unions(self, where, olds, news):
        for was in olds:
            tries = [list(self._pair(where, was, now)) for now in news if self._stands_for(was, now)]
            if tries:
                yield from min(tries, key=len)
            elif "const" in was:
                yield f"{where}: the value {was['const']!r} is gone"
            elif self._sent:
                yield f"{where}: no longer takes every {was['type']}"
        if not self._sent:
            for now in news:
                if not any(_within(now["type"], was["type"]) for was in olds):
                    yield f"{where}: may now be {now['type']}"

    def _stands_for(self, was, now):
        if "const" in now and (self._sent or "const" in was):
            return "const" in was and was["const"] == now["const"]
        return _within(was["type"], now["type"]) if self._sent else _within(now["type"], was["type"])

    def _pair(self, where, was, now):
        for name, schema in was.get("properties", {}).items():
            if name in now.get("properties", {}):
                yield from self.compare(f"{where}.{name}", schema, now["properties"][name])
            else:
                yield f"{where}.{name} is gone"
        before, after = set(was.get("required", ())), set(now.get("required", ()))
        if self._sent:
            yield from (f"{where}.{name} is newly required" for name in after - before)
            yield from (f"{where}: its {limit} is narrower" for limit in _narrowed(was, now))
        else:
            kept = before.intersection(now.get("properties", ()))
            yield from (f"{where}.{name} is no longer sure" for name in kept - after)
        for key, suffix in _INNER.items():
            inner = [{} if (found := each.get(key, {})) is True else found for each in (was, now)]
            if inner[0] is False:
                continue
            if inner[1] is not False:
                yield from self.compare(where + suffix, *inner)
            elif self._sent:
                yield f"{where}: no longer takes other fields"


def _choices(schema, components):
    """A schema as a flat list of alternatives, each with one type, and each value of an enum apart."""
    if "$ref" in schema:
        return _choices(components[schema["$ref"].rpartition("/")[2]], components)
    if union := schema.get("anyOf") or schema.get("oneOf"):
        shared = {key: schema[key] for key in (*_LOWER, *_UPPER, *_EXACT) if key in schema}
        return [choice | shared for each in union for choice in _choices(each, components)]
    if "enum" in schema:
        return [{"type": schema.get("type"), "const": value} for value in schema["enum"]]
    return [schema] if "type" in schema else _ANY


def _within(kind, other):
    return kind == other or (kind, other) == ("integer", "number")


def _narrowed(was, now):
    yield from (key for key in _EXACT if key in now and now[key] != was.get(key))
    for keys, sign in ((_LOWER, 1), (_UPPER, -1)):
        for key in keys:
            # An inclusive bound may replace an exclusive one.
            wider = was.get(key, was.get(f"exclusive{key.capitalize()}", -sign * math.inf))
            if key in now and sign * now[key] > sign * wider:
                yield key
