"""Objects in an S3-compatible bucket, by obstore."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ...core import Refusal
from .objects import CHUNK, ObjectInfo, Source, checked, in_parallel

if TYPE_CHECKING:
    from obstore.store import S3Config, S3Store

_ADDRESS = re.compile(r"s3://([A-Za-z0-9][\w.-]*)((?:/(?!\.\.?(?:/|$))[\w.=-]+)*)/?", re.ASCII)


class Bucket:
    def __init__(self, address: str, environment: Mapping[str, str]) -> None:
        self._address = address
        self._environment = {name: value for name, value in environment.items() if name.startswith("AWS_")}

    def lacking(self, sizes: Mapping[str, int]) -> list[str]:
        store = self._store

        def size(key: str) -> int | None:
            try:
                return store.head(key)["size"]
            except FileNotFoundError:
                return None

        with self._faults():
            return [
                key for key, found in zip(sizes, in_parallel(size, sizes), strict=True) if found != sizes[key]
            ]

    def write(self, sources: Mapping[str, Source]) -> None:
        store = self._store

        def put(key: str) -> None:
            # In one request, since the parts of an upload that died would be invisible to the sweep.
            store.put(key, b"".join(checked(key, sources[key])), use_multipart=False)

        with self._faults():
            in_parallel(put, sources)

    def flush(self, prefix: str) -> None:
        """An object is durable once it can be seen."""

    def read(self, key: str) -> Iterator[bytes]:
        store = self._store
        with self._faults(passing=FileNotFoundError):
            for chunk in store.get(key).stream(CHUNK):
                yield bytes(chunk)

    def listing(self, prefix: str) -> dict[str, ObjectInfo]:
        store = self._store
        with self._faults():
            # Its other overload names a type from a package that we do not install.
            pages = store.list(prefix, chunk_size=1000)  # pyright: ignore[reportUnknownMemberType]
            return {
                each["path"]: ObjectInfo(each["size"], each["last_modified"])
                for page in pages
                for each in page
            }

    def delete(self, keys: Sequence[str]) -> None:
        store = self._impatient_store

        def delete(key: str) -> None:
            with suppress(FileNotFoundError):  # Google Cloud Storage answers so for one that is absent.
                store.delete(key)

        with self._faults():
            in_parallel(delete, keys)

    @cached_property
    def _store(self) -> S3Store:
        return self._connect(timedelta(minutes=5), retries=3)

    @cached_property
    def _impatient_store(self) -> S3Store:
        """A deletion must not outlast the sweep's turn."""
        return self._connect(timedelta(seconds=20), retries=0)

    def _connect(self, timeout: timedelta, *, retries: int) -> S3Store:
        if not (address := _ADDRESS.fullmatch(self._address)):
            raise Refusal(
                "INVALID_REQUEST",
                "The snapshot pool's address is not `s3://bucket/prefix`. Credentials go in AWS_ variables.",
            )
        config, plain = self._config()
        try:
            from obstore.store import S3Store
        except ImportError:
            raise Refusal(
                "STORE_UNAVAILABLE",
                "A snapshot pool in a bucket needs the extra `s3`: install pausemesh[s3].",
            ) from None
        with self._faults():
            return S3Store(
                address[1],
                prefix=address[2].lstrip("/") or None,
                config=config,
                client_options={"allow_http": plain, "timeout": timeout},
                retry_config={"max_retries": retries, "retry_timeout": timedelta(seconds=30)},
            )

    def _config(self) -> tuple[S3Config, bool]:
        """All is given, since obstore would otherwise ask a metadata address. True if it is plain HTTP."""
        given = self._environment.get
        key, secret = given("AWS_ACCESS_KEY_ID"), given("AWS_SECRET_ACCESS_KEY")
        if not key or not secret:
            raise Refusal(
                "STORE_UNAVAILABLE",
                "The snapshot pool needs credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
            )
        region = given("AWS_REGION") or given("AWS_DEFAULT_REGION") or "us-east-1"
        token = given("AWS_SESSION_TOKEN")
        if not all(re.fullmatch(r"[!-~]+", each) for each in (key, region, token or "-")):
            raise Refusal(
                "INVALID_REQUEST",
                "AWS_ACCESS_KEY_ID, AWS_SESSION_TOKEN or AWS_REGION holds white space. Remove it.",
            )
        endpoint = given("AWS_ENDPOINT_URL_S3") or given("AWS_ENDPOINT_URL") or given("AWS_ENDPOINT")
        endpoint = endpoint or f"https://s3.{region}.amazonaws.com"
        if not _is_url(endpoint):
            raise Refusal("INVALID_REQUEST", "AWS_ENDPOINT_URL must be a URL such as https://s3.example.com.")
        config: S3Config = {
            "endpoint": endpoint.rstrip("/"),
            "region": region,
            "access_key_id": key,
            "secret_access_key": secret,
            "virtual_hosted_style_request": False,
            "disable_bulk_delete": True,  # Google Cloud Storage has none.
        }
        if token:
            config["session_token"] = token
        return config, endpoint.startswith("http://")

    @contextmanager
    def _faults(self, passing: type[Exception] = Refusal) -> Generator[None]:
        from obstore import exceptions

        try:
            yield
        except passing:
            raise
        except (exceptions.BaseError, OSError) as error:
            # Its own text is not repeated: a server's reply may quote the signed request.
            if isinstance(error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError):
                advice = "refused these credentials. Check the AWS_ variables and the bucket's policy"
            elif isinstance(error, FileNotFoundError) or "NoSuchBucket" in str(error):
                advice = "was not found. Create the bucket, or check AWS_ENDPOINT_URL"
            else:
                code = re.search(r"<Code>(\w{1,60})</Code>", str(error))
                advice = f"answered {code[1]}" if code else "cannot be reached"
                advice += ". Check AWS_ENDPOINT_URL, AWS_REGION and the credentials"
            raise Refusal("STORE_UNAVAILABLE", f"The snapshot pool at {self._address} {advice}.") from None


def _is_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return bool(
            re.fullmatch(r"https?://[\w.:/\[\]-]+", text, re.ASCII) and url.hostname and url.port != 0
        )
    except ValueError:
        return False
