from contextlib import contextmanager

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

from factpatch.app import listening
from factpatch.app.schemas.endpoints import Endpoint


@contextmanager
def imitated(answer):
    """An endpoint that replies with `answer(path, body)`, and the requests that it got."""
    app, requests = FastAPI(), []

    @app.post("/{path:path}")
    async def post(path: str, request: Request):
        requests.append((request.headers["authorization"], body := await request.json()))
        reply = answer(path, body)
        return reply if isinstance(reply, Response) else JSONResponse(reply)

    with listening.bind("127.0.0.1", 0) as listener, listening.serving(app, listener):
        url = listening.url_of(listener, anywhere="localhost")
        yield Endpoint(url=f"{url}/v1", model="wise", api_key="secret"), requests


def scripted(*replies):
    """One that gives these replies in turn: each a status, a chat's answer, and perhaps headers."""
    turns = iter(replies)

    def answer(path, body):
        status, said, *headers = next(turns)
        return JSONResponse({"choices": [{"message": {"content": said}}]}, status, *headers)

    return imitated(answer)
