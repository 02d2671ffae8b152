"""A real S3 server, and AWS settings that can reach nothing else."""

import json
import os
import socket
import subprocess
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.service.servers import program, until

KEY, SECRET = "factpatch", "only-for-tests"


def confine(patch, endpoint):
    """No default endpoint, profile, proxy or instance metadata, in this process or in its children."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "BOTO_"))]:
        patch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_MAX_ATTEMPTS": "1",
        **dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"], os.devnull),
    }
    for name, value in settings.items():
        patch.setenv(name, value)
    for name in ("no_proxy", "NO_PROXY"):
        patch.setenv(name, ",".join(filter(None, [os.environ.get(name), "127.0.0.1"])))


@contextmanager
def dead_end():
    """The address of a port that is ours, and refuses every connection."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


class S3:
    def __init__(self, endpoint):
        import boto3
        from botocore.config import Config

        self.endpoint = endpoint
        self.client = boto3.Session(KEY, SECRET, region_name="us-east-1").client(
            "s3", endpoint_url=endpoint, config=Config(proxies={})
        )

    def new_url(self):
        """A prefix of one bucket, since each bucket costs the server volumes."""
        return f"s3://factpatch/{uuid.uuid4().hex}"

    def keys(self, url):
        prefix = f"{url.rpartition('/')[2]}/"
        found = self.client.list_objects_v2(Bucket="factpatch", Prefix=prefix).get("Contents", ())
        return {item["Key"].removeprefix(prefix) for item in found}

    def write(self, url, content):
        self.client.put_object(Bucket="factpatch", Key=url.removeprefix("s3://factpatch/"), Body=content)


@contextmanager
def s3_server(folder):
    from botocore.exceptions import BotoCoreError, ClientError

    weed = program("weed", "conda-forge: seaweedfs")
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {
        "name": "factpatch",
        "credentials": credentials,
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    with ExitStack() as stack:
        ports = {name: stack.enter_context(dead_end()).rpartition(":")[2] for name in names}
    flags = ports | {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.telemetry.url": "",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 256,
        "volume.minFreeSpace": "1MiB",
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    command = [weed, "-logtostderr", "server", *(f"-{name}={value}" for name, value in flags.items())]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env={"HOME": str(folder)}, stdout=log, stderr=log) as child,
    ):
        try:
            server = S3(f"http://127.0.0.1:{ports['s3.port']}")

            def stores():
                assert child.poll() is None, (folder / "log").read_text()
                with suppress(BotoCoreError, ClientError):
                    server.client.create_bucket(Bucket="factpatch")
                with suppress(BotoCoreError, ClientError):
                    server.write("s3://factpatch/ready", b"ready")
                    return True

            until(stores)
            yield server
        finally:
            child.kill()
            # It has no flag for these.
            for name, port in ports.items():
                Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)
