"""A private SeaweedFS, as an S3-compatible store with one bucket."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from secrets import token_hex

from minio import Minio
from minio.error import MinioException
from urllib3 import PoolManager
from urllib3.exceptions import HTTPError

from config.settings import Store
from simulations.servers.base import HOST, Server, free_port, program

BUCKET = "parcels"


class Seaweed(Server):
    def __init__(self) -> None:
        self._program = program("weed")
        super().__init__()
        self._login = {"access_key": "shedder", "secret_key": token_hex(16)}
        self._ports = {"s3.port": self.port, "s3.port.grpc": free_port()} | {
            f"{part}.{port}": free_port()
            for part in ("master", "volume", "filer")
            for port in ("port", "port.grpc")
        }
        self.client = Minio(
            endpoint=f"{HOST}:{self.port}",
            access_key=self._login["access_key"],
            secret_key=self._login["secret_key"],
            secure=False,
            region="us-east-1",
            http_client=PoolManager(timeout=30, retries=False),
        )

    def settings(self, **more: object) -> Store:
        section = {"url": f"http://{HOST}:{self.port}", "bucket": BUCKET}
        return Store.model_validate(section | self._login | more)

    def command(self) -> Sequence[str | Path]:
        keys = {"accessKey": self._login["access_key"], "secretKey": self._login["secret_key"]}
        user = {"name": "shedder", "credentials": [keys], "actions": ["Admin"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        options = self._ports | {
            "dir": self.folder,
            "ip": HOST,
            "ip.bind": HOST,
            "s3.ip.bind": HOST,
            "s3.config": self.folder / "s3.json",
            "s3.port.iceberg": 0,
            "s3.localSocket": self.folder / "s3.sock",
            "filer.localSocket": self.folder / "filer.sock",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 32,
        }
        return [self._program, "server", "-s3", *(f"-{k}={v}" for k, v in options.items())]

    def kill(self) -> None:
        super().kill()
        for port in self._ports.values():
            for socket in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                socket.unlink(missing_ok=True)

    def ready(self) -> bool:
        try:
            if not self.client.bucket_exists(BUCKET):
                self.client.make_bucket(BUCKET)
            # A new master takes one write, and then none until its volume servers have joined.
            for _ in range(2):
                self.client.put_object(BUCKET, "ready", io.BytesIO(bytes(1000)), 1000)
            self.client.remove_object(BUCKET, "ready")
        except (MinioException, HTTPError):
            return False
        return True
