"""Big parcels wait, sealed, in an S3-compatible store while only a reference crosses."""

import asyncio
import hashlib
import io
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from config.settings import Store
from dispatcher.parcel import MAX_INLINE, MAX_UNPACKED, Parcel, Stored

if TYPE_CHECKING:
    from minio import Minio

log = logging.getLogger(__name__)

T = TypeVar("T")

TIMEOUT = 10.0
TRANSFERS = 8


class StoreError(Exception):
    pass


class Depot:
    def __init__(self, settings: Store) -> None:
        self._settings = settings
        # A store that hangs must not use up the threads that seal parcels and look up names.
        self._threads = ThreadPoolExecutor(TRANSFERS, "store")

    def is_for(self, parcel: Parcel) -> bool:
        return len(parcel.cargo) > min(self._settings.threshold, MAX_INLINE)

    @cached_property
    def _client(self) -> "Minio":
        from minio import Minio
        from urllib3 import PoolManager

        url = urlsplit(self._settings.url)
        return Minio(
            endpoint=url.netloc,
            access_key=self._settings.access_key.get_secret_value(),
            secret_key=self._settings.secret_key.get_secret_value(),
            secure=url.scheme == "https",
            region=self._settings.region,
            http_client=PoolManager(timeout=TIMEOUT, retries=1, maxsize=16),
        )

    async def put(self, parcel_id: str, frame: bytes) -> Stored:
        def upload() -> Stored:
            bucket = self._settings.bucket
            self._client.put_object(bucket, _key(parcel_id), io.BytesIO(frame), len(frame))
            return Stored(len(frame), hashlib.sha256(frame).digest())

        return await self._call(upload)

    async def get(self, parcel_id: str, stored: Stored) -> bytes:
        def download() -> bytes:
            with self._client.get_object(self._settings.bucket, _key(parcel_id)) as response:
                frame = response.read(min(stored.size, MAX_UNPACKED))
            if hashlib.sha256(frame).digest() != stored.sha256:
                raise ValueError("the parcel does not match its digest")
            return frame

        return await self._call(download)

    async def delete(self, parcel_id: str) -> None:
        try:
            await self._call(
                lambda: self._client.remove_object(self._settings.bucket, _key(parcel_id))
            )
        except StoreError as error:
            log.warning("could not delete %s: %s", _key(parcel_id), error)

    async def _call(self, work: Callable[[], T]) -> T:
        def guarded() -> T:
            from minio.error import MinioException, S3Error
            from urllib3.exceptions import HTTPError

            try:
                return work()
            except (MinioException, HTTPError, OSError, ValueError) as error:
                why = error.code if isinstance(error, S3Error) else str(error)
                raise StoreError(f"the store at {self._settings.url} failed: {why}") from None

        return await asyncio.get_running_loop().run_in_executor(self._threads, guarded)


def _key(parcel_id: str) -> str:
    return f"shedder/{parcel_id}"
