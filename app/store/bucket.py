"""Files in an S3 bucket. The endpoint and the credentials come from AWS's own variables and files.

S3 can neither touch a file nor delete one only if it is old. So a renewal is an empty file in `renewed/`,
and a removed file lies in `removed/` for another grace period, where a reader still finds it.
"""

import io
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from factpatch.app.errors import Invalid, Unreachable

_RENEWED, _REMOVED = "renewed/", "removed/"
_CONFIG = Config(
    connect_timeout=5,
    read_timeout=60,
    retries={"mode": "standard"},
    max_pool_connections=50,
    # Not every S3 server knows AWS's newer checksums, and each file is checked by its SHA-256 anyway.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
# One request for a small file spares the threads of a transfer.
_SMALL = 8 * 2**20


class Bucket:
    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        self._name, _, prefix = self._url.removeprefix("s3://").partition("/")
        self._prefix = prefix and f"{prefix}/"
        try:
            self._client = boto3.Session().client("s3", config=_CONFIG)
        except (BotoCoreError, ValueError) as error:
            raise Invalid("bad-s3-settings", f"The AWS settings for {url} are wrong: {error}") from error

    def where(self, key: str) -> str:
        return f"{self._url}/{key}"

    def probe(self) -> None:
        with self._asking():
            self._client.list_objects_v2(Bucket=self._name, Prefix=self._prefix, MaxKeys=1)

    def write(self, key: str, content: bytes) -> None:
        with self._asking():
            if len(content) < _SMALL:
                self._client.put_object(Body=content, **self._at(key))
            else:
                self._client.upload_fileobj(io.BytesIO(content), **self._at(key))

    def copy_in(self, key: str, path: Path) -> None:
        with self._asking():
            self._client.upload_file(str(path), **self._at(key))

    move_in = copy_in

    @contextmanager
    def open(self, key: str) -> Iterator[IO[bytes]]:
        try:
            body = self._body(key)
        except FileNotFoundError:
            body = self._body(_REMOVED + key)
        with self._asking(), closing(body):
            yield body

    def renew(self, key: str) -> bool:
        if self._stored(key) is None:
            return False
        self.write(_RENEWED + key, b"")
        return True

    def listing(self, prefix: str = "") -> dict[str, float]:
        pages = self._client.get_paginator("list_objects_v2")
        with self._asking():
            return {
                item["Key"].removeprefix(self._prefix): item["LastModified"].timestamp()
                for page in pages.paginate(Bucket=self._name, Prefix=self._prefix + prefix)
                for item in page.get("Contents", ())
            }

    def delete(self, key: str) -> None:
        with self._asking():
            self._client.delete_object(**self._at(key))

    def remove(self, key: str, written_before: float) -> None:
        if max(self._stored(key) or 0, self._stored(_RENEWED + key) or 0) < written_before:
            self._rename(key, _REMOVED + key)

    def tidy(self, written_before: float, kept: Collection[str] = ()) -> None:
        """Ends removals. A file that gained a reference while it was being removed goes back."""
        for aside, written in self.listing(_REMOVED).items():
            if (key := aside.removeprefix(_REMOVED)) in kept:
                self._rename(aside, key)
            elif written < written_before:
                self.delete(aside)
        for renewal, written in self.listing(_RENEWED).items():
            if written < written_before:
                self.delete(renewal)

    def _at(self, key: str) -> dict[str, str]:
        return {"Bucket": self._name, "Key": self._prefix + key}

    def _body(self, key: str) -> IO[bytes]:
        with self._asking():
            body: IO[bytes] = self._client.get_object(**self._at(key))["Body"]
        return body

    def _stored(self, key: str) -> float | None:
        with suppress(FileNotFoundError), self._asking():
            return float(self._client.head_object(**self._at(key))["LastModified"].timestamp())
        return None

    def _rename(self, key: str, new: str) -> None:
        # Another gateway may have been first.
        with suppress(FileNotFoundError), self._asking():
            self._client.copy(self._at(key), **self._at(new))
            self.delete(key)

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, Boto3Error, ClientError) as error:
            if isinstance(error, ClientError) and error.response["Error"]["Code"] in ("NoSuchKey", "404"):
                raise FileNotFoundError from error
            detail = (
                f"The artifacts at {self._url} cannot be reached: {str(error).rstrip('.')}. "
                "Check the bucket, AWS_ENDPOINT_URL and the credentials."
            )
            raise Unreachable("no-artifacts", detail) from error
