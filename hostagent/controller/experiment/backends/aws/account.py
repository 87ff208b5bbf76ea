"""boto3's clients, with errors that name their fix."""

import contextlib
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

from hostagent.base.errors import Failure
from hostagent.controller.experiment.backend import Hopeless

_CREDENTIALS = "Run `aws configure` or `aws sso login`, or set AWS_PROFILE."
_BAD_CREDENTIALS = (
    "ExpiredToken",
    "InvalidClientTokenId",
    "UnrecognizedClient",
    "SignatureDoesNotMatch",
    "AuthFailure",
)


class Refused(Failure):
    """AWS answered with an error."""


@contextlib.contextmanager
def _explained(what: str, unless: Collection[str] = ()) -> Iterator[None]:
    from botocore import exceptions

    try:
        yield
    except exceptions.ClientError as error:
        code, message = (error.response.get("Error", {}).get(key, "") for key in ("Code", "Message"))
        if code.startswith(_BAD_CREDENTIALS):
            raise Hopeless(f"AWS refused the credentials: {message}", _CREDENTIALS) from None
        if code not in unless:
            fix = "Allow that in your IAM policy." if "Denied" in code or "Unauthorized" in code else ""
            raise Refused(f"AWS refused {what}: {message} ({code}).", fix) from None
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
        raise Hopeless("there are no AWS credentials.", _CREDENTIALS) from None
    except exceptions.BotoCoreError as error:
        raise Failure(f"{what} failed: {error}.", "Check the network, the region and the profile.") from None


class Account:
    def __init__(self, profile: str | None, region: str | None) -> None:
        try:
            import boto3
        except ImportError:
            raise Hopeless("the aws-batch back end needs boto3.", "Install hostagent with its `aws` extra.") from None
        with _explained("reading the AWS configuration"):
            self._session = boto3.Session(profile_name=profile, region_name=region)
            if not self._session.get_credentials():
                raise Hopeless("there are no AWS credentials.", _CREDENTIALS)
        if not self._session.region_name:
            raise Hopeless("no AWS region is set.", "Set `region` under [experiment.aws], or AWS_DEFAULT_REGION.")
        self.region: str = self._session.region_name
        self._clients: dict[tuple[str, bool], Any] = {}

    def client(self, service: str, *, once: bool = False) -> Any:
        """With `once`, a request whose answer is lost is not sent again."""
        from botocore.config import Config

        if (service, once) not in self._clients:
            config = Config(retries={"mode": "standard", "total_max_attempts": 1 if once else 8}, connect_timeout=10)
            with _explained(f"reaching {service}"):
                self._clients[service, once] = self._session.client(service, config=config)
        return self._clients[service, once]

    def call(self, action: str, unless: Any = (), once: Any = False, **request: Any) -> Any:
        """`action` is such as "batch.submit_job". An error code in `unless` gives None."""
        service, _, operation = action.partition(".")
        with _explained(action, unless):
            return getattr(self.client(service, once=once), operation)(**request)
        return None

    def every(self, action: str, key: str, **request: Any) -> Iterator[Any]:
        """The items of all pages."""
        service, _, operation = action.partition(".")
        with _explained(action):
            for page in self.client(service).get_paginator(operation).paginate(**request):
                yield from page.get(key, ())

    def download(self, bucket: str, key: str, most: int) -> bytes | None:
        answer = self.call("s3.get_object", unless=("NoSuchKey", "NoSuchBucket"), Bucket=bucket, Key=key)
        with _explained("s3.get_object"):
            return bytes(answer["Body"].read(most)) if answer else None

    @cached_property
    def _identity(self) -> list[str]:
        return str(self.call("sts.get_caller_identity")["Arn"]).split(":")

    @property
    def number(self) -> str:
        return self._identity[4]

    @property
    def partition(self) -> str:
        return self._identity[1]
