"""Reach a fleet's store from the user's machine, as the user."""

import os
import subprocess
from pathlib import Path

from hostagent.base.errors import Failure
from hostagent.cloud import this_cloud
from hostagent.store import Store, budget, open_store, records


def is_store(place: str) -> bool:
    """And not a result file, or a folder of them."""
    folder = Path(place).expanduser()
    has_records = any(folder.glob(f"{records.HOSTS.prefix}*{records.HOSTS.suffix}"))
    return has_records or os.path.exists(folder / budget.KEY) or ("://" in place and not os.path.exists(folder))


def open_as_user(address: str) -> Store:
    """The user's login goes into the environment, which is where a store looks before it asks for an instance's."""
    store = open_store(address if "://" in address else os.path.abspath(os.path.expanduser(address)))
    cloud = this_cloud()
    if address.startswith("s3://") and not os.environ.get("AWS_ACCESS_KEY_ID"):
        os.environ.update(_aws_login(has_identity=bool(cloud and cloud.object_scheme == "s3")))
    if address.startswith("gs://") and not os.environ.get("CLOUDSDK_AUTH_ACCESS_TOKEN"):
        os.environ.update({} if cloud and cloud.object_scheme == "gs" else _google_login())
    return store


def _aws_login(has_identity: bool) -> dict[str, str]:
    fix = "Set AWS_ACCESS_KEY_ID, or install hostagent's `aws` extra and run `aws configure` or `aws sso login`."
    try:
        import boto3
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        if has_identity:
            return {}
        raise Failure("there are no AWS credentials.", fix) from None
    try:
        session = boto3.Session()
        if not (credentials := session.get_credentials()):
            raise Failure("there are no AWS credentials.", fix)
        keys = credentials.get_frozen_credentials()
    except (BotoCoreError, ClientError) as error:
        raise Failure(f"the AWS credentials cannot be read: {error}.", fix) from None
    return {
        "AWS_ACCESS_KEY_ID": keys.access_key,
        "AWS_SECRET_ACCESS_KEY": keys.secret_key,
        "AWS_SESSION_TOKEN": keys.token or "",
        "AWS_DEFAULT_REGION": session.region_name or "",
    }


def _google_login() -> dict[str, str]:
    try:
        asked = subprocess.run(["gcloud", "auth", "print-access-token"], stdout=subprocess.PIPE, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        fix = "Run `gcloud auth login`, or set CLOUDSDK_AUTH_ACCESS_TOKEN."
        raise Failure("gcloud gave no Google credentials.", fix) from None
    return {"CLOUDSDK_AUTH_ACCESS_TOKEN": asked.stdout.strip()}
