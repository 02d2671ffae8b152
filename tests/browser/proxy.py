"""A proxy on loopback that ends TLS, and passes on what the browser sent."""

import asyncio
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress

from tests.service.servers import program


def _self_signed(folder):
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    command = [program("openssl", "Debian: openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes"]
    command += ["-subj", "/CN=localhost", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


async def _copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
    writer.close()


@contextmanager
def tls_proxy(port, folder):
    """Yields the address at which the loopback port is served over HTTPS."""
    loop = asyncio.new_event_loop()

    def call(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    async def relay(reader, writer):
        answers, requests = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(_copy(reader, requests), _copy(answers, writer))

    async def stop():
        server.close()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    server = call(asyncio.start_server(relay, "127.0.0.1", 0, ssl=_self_signed(folder)))
    try:
        yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        call(stop())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
