"""Keeps the pool's objects in an S3-compatible bucket, using obstore."""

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

        with self._as_refusals():
            return [
                key for key, found in zip(sizes, in_parallel(size, sizes), strict=True) if found != sizes[key]
            ]

    def write(self, sources: Mapping[str, Source]) -> None:
        store = self._store

        def put(key: str) -> None:
            # Upload in one request, since the sweep could not see the parts of an abandoned multipart upload.
            store.put(key, b"".join(checked(key, sources[key])), use_multipart=False)

        with self._as_refusals():
            in_parallel(put, sources)

    def flush(self, prefix: str) -> None:
        """An object is durable once it can be seen."""

    def read(self, key: str) -> Iterator[bytes]:
        store = self._store
        with self._as_refusals(let_through=FileNotFoundError):
            for chunk in store.get(key).stream(CHUNK):
                yield bytes(chunk)

    def listing(self, prefix: str) -> dict[str, ObjectInfo]:
        store = self._store
        with self._as_refusals():
            # Its other overload names a type from a package that we do not install.
            pages = store.list(prefix, chunk_size=1000)  # pyright: ignore[reportUnknownMemberType]
            return {
                each["path"]: ObjectInfo(each["size"], each["last_modified"])
                for page in pages
                for each in page
            }

    def delete(self, keys: Sequence[str]) -> None:
        store = self._store_for_deleting

        def delete(key: str) -> None:
            with suppress(FileNotFoundError):  # Google Cloud Storage reports a missing object.
                store.delete(key)

        with self._as_refusals():
            in_parallel(delete, keys)

    @cached_property
    def _store(self) -> S3Store:
        return self._connect(timedelta(minutes=5), retries=3)

    @cached_property
    def _store_for_deleting(self) -> S3Store:
        """Has a short timeout and no retries, since a deletion must not outlast the sweep's turn."""
        return self._connect(timedelta(seconds=20), retries=0)

    def _connect(self, timeout: timedelta, *, retries: int) -> S3Store:
        if not (address := _ADDRESS.fullmatch(self._address)):
            raise Refusal(
                "INVALID_REQUEST",
                "The snapshot pool's address is not `s3://bucket/prefix`. Credentials go in AWS_ variables.",
            )
        config, is_plain_http = self._config()
        try:
            from obstore.store import S3Store
        except ImportError:
            raise Refusal(
                "STORE_UNAVAILABLE",
                "A snapshot pool in a bucket needs the extra `s3`: install pausemesh[s3].",
            ) from None
        with self._as_refusals():
            return S3Store(
                address[1],
                prefix=address[2].lstrip("/") or None,
                config=config,
                client_options={"allow_http": is_plain_http, "timeout": timeout},
                retry_config={"max_retries": retries, "retry_timeout": timedelta(seconds=30)},
            )

    def _config(self) -> tuple[S3Config, bool]:
        """Return the config, and whether the endpoint is plain HTTP.

        Every setting is given explicitly, since obstore would otherwise contact the cloud's metadata service.
        """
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
                "AWS_ACCESS_KEY_ID, AWS_SESSION_TOKEN or AWS_REGION contains white space. Remove it.",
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
            "disable_bulk_delete": True,  # Google Cloud Storage does not support it.
        }
        if token:
            config["session_token"] = token
        return config, endpoint.startswith("http://")

    @contextmanager
    def _as_refusals(self, let_through: type[Exception] = Refusal) -> Generator[None]:
        from obstore import exceptions

        try:
            yield
        except let_through:
            raise
        except (exceptions.BaseError, OSError) as error:
            # The error's text is not quoted, since a server's reply may include the signed request.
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
