"""The Compose stack's S3 server, behind a proxy that counts, delays and refuses requests."""

import asyncio
import re
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pyarrow.fs

from tests.helpers.stack import Servers
from trainables.storage import StoragePath

BUCKET = "semisweep"
_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (\S+) HTTP/1\.1\r\n")


class _OnlyS3(Servers):
    def _start_postgres(self, port):
        pass

    def start_mlflow(self):
        pass


class Proxy:
    """Relays TCP. S3 clients await each answer, so a request always starts a new read."""

    def __init__(self, port):
        self.reset()
        self._port, self._delayed, self._loop = port, 0, asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(
            asyncio.start_server(self._serve, "127.0.0.1", 0)
        )
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def reset(self):
        self.delay, self.is_down = 0.0, False
        self.requests = []
        """This holds the method and target of each request."""
        self.most_at_once = 0
        """This many requests were being delayed at one time."""

    def close(self):
        self._loop.call_soon_threadsafe(self._server.close)

    def count(self, part=""):
        """Count by method the requests whose target holds ``part``."""
        return Counter(method for method, target in self.requests if part in target)

    async def _serve(self, from_client, to_client):
        from_store, to_store = await asyncio.open_connection("127.0.0.1", self._port)
        await asyncio.gather(self._relay(from_client, to_store), self._relay(from_store, to_client))

    async def _relay(self, reader, writer):
        with suppress(OSError):
            while (content := await reader.read(1 << 20)) and not self.is_down:
                if request := _REQUEST.match(content):
                    self.requests.append((request[1].decode(), request[2].decode()))
                    self._delayed += 1
                    self.most_at_once = max(self.most_at_once, self._delayed)
                    await asyncio.sleep(self.delay)
                    self._delayed -= 1
                writer.write(content)
                await writer.drain()
        writer.close()


class Store(Proxy):
    def __init__(self, variables):
        endpoint = variables["AWS_ENDPOINT_URL"]
        super().__init__(urlsplit(endpoint).port)
        self.variables = variables | {"AWS_ENDPOINT_URL": self.url}
        """With these, a client goes through the proxy."""
        self.direct = pyarrow.fs.S3FileSystem(
            access_key=variables["AWS_ACCESS_KEY_ID"],
            secret_key=variables["AWS_SECRET_ACCESS_KEY"],
            region=variables["AWS_DEFAULT_REGION"],
            endpoint_override=endpoint,
            allow_bucket_creation=True,
        )
        self.direct.create_dir(BUCKET)

    def put(self, name, content):
        with self.direct.open_output_stream(f"{BUCKET}/{name}", compression=None) as stream:
            stream.write(content)

    def path(self, name):
        return StoragePath(f"s3://{BUCKET}/{name}")


@contextmanager
def s3_store():
    with _OnlyS3() as servers:
        store = Store({k: v for k, v in servers.variables("head").items() if k.startswith("AWS")})
        try:
            yield store
        finally:
            store.close()
