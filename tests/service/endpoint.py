from contextlib import contextmanager

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from factpatch.app import listening
from factpatch.app.schemas.endpoints import Endpoint


@contextmanager
def scripted(*replies):
    """An endpoint that gives these replies in turn, and the requests that it got."""
    app, requests, turns = FastAPI(), [], iter(replies)

    @app.post("/v1/chat/completions")
    async def chat(request: Request):
        requests.append((request.headers["authorization"], await request.json()))
        status, said = next(turns)
        return JSONResponse({"choices": [{"message": {"content": said}}]}, status)

    with listening.bind("127.0.0.1", 0) as listener, listening.serving(app, listener):
        url = listening.url_of(listener, anywhere="localhost")
        yield Endpoint(url=f"{url}/v1", model="wise", api_key="secret"), requests
