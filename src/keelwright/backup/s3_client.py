"""botocore's S3 client, with only the credentials that the cluster file or the user's environment names."""

import os
import re
import ssl
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any
from urllib.parse import urlsplit

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.httpsession import get_cert_path
from botocore.session import Session

from keelwright.backup.folders import Location
from keelwright.errors import Code, InputError
from keelwright.model.spec.backup import S3

_CLOUD_STORAGE = "https://storage.googleapis.com"
# botocore's settings, each with no variable to read and this default.
_WITHOUT_PROFILES = {"profile": None, "config_file": os.devnull, "credentials_file": os.devnull}


@dataclass(frozen=True)
class Connection:
    client: Any
    # botocore takes CAs only from a file, which it reads for each new connection. The file goes with this object.
    authorities: IO[str]


def connect(location: Location, settings: S3 | None, trust: str) -> Connection:
    if settings:
        region = settings.region
        endpoint = settings.endpoint or (_CLOUD_STORAGE if settings.instance_identity == "gce" else None)
    else:
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
        endpoint = os.environ.get("AWS_ENDPOINT_URL", "").rstrip("/") or None
    _require_words(location, region)
    if endpoint and not _is_url(endpoint):
        raise InputError(f"The endpoint for {location} is not a URL.", "Write it like https://HOST:PORT.")
    config = Config(
        signature_version="s3v4",
        s3={"addressing_style": "path" if endpoint else "auto", "us_east_1_regional_endpoint": "regional"},
        # Several stores refuse the x-amz-checksum headers. Content-MD5 satisfies them, and Object Lock too.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        ignore_configured_endpoint_urls=True,
        # `auto` would ask the metadata service for the region.
        defaults_mode="legacy",
        connect_timeout=10,
        read_timeout=120,
        retries={"mode": "standard", "total_max_attempts": 4},
        **({"use_fips_endpoint": False, "use_dualstack_endpoint": False} if endpoint else {}),
    )
    session, authorities = _session(location, settings), _authorities(trust)
    client = session.create_client("s3", region, endpoint_url=endpoint, verify=authorities.name, config=config)
    return Connection(client, authorities)


def _session(location: Location, settings: S3 | None) -> Session:
    key_id, secret, token = (
        os.environ.get(f"AWS_{name}") for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")
    )
    if settings and settings.access_key_id:
        key_id, secret, token = settings.access_key_id, settings.secret_access_key, None
    if key_id and secret:
        _require_words(location, key_id, token or "-")
        session = Session({name: (None, None, value, None) for name, value in _WITHOUT_PROFILES.items()})
        session.set_credentials(key_id, secret, token or None)
        return session
    cause = ""
    if profile := os.environ.get("AWS_PROFILE"):
        try:
            session = Session(profile=profile)
            session.set_config_variable("defaults_mode", "legacy")
            for metadata_service in ("container-role", "iam-role"):
                session.get_component("credential_provider").remove(metadata_service)
            if credentials := session.get_credentials():
                credentials.get_frozen_credentials()
                return session
            cause = f" The profile {profile} has none."
        except (BotoCoreError, ClientError) as error:
            cause = f" {str(error).rstrip('. ')}."
    variables = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
    remedy = f"Give `backup.s3` in the cluster file, or set {variables}."
    if settings:
        remedy = f"`instanceIdentity` serves only the control-plane nodes. On this workstation, set {variables}."
    raise InputError(f"There are no credentials for {location}.{cause}", remedy, code=Code.NO_CREDENTIALS)


def _authorities(trust: str) -> IO[str]:
    """The system's CAs, botocore's for a system whose own Python cannot find, and the cluster file's."""
    system = map(ssl.DER_cert_to_PEM_cert, ssl.create_default_context().get_ca_certs(binary_form=True))
    file = NamedTemporaryFile("w", encoding="utf-8", prefix="keelwright-", suffix=".crt")  # noqa: SIM115
    file.write("\n".join((*system, Path(get_cert_path(True)).read_text(encoding="utf-8"), trust)))
    file.flush()
    return file


def _require_words(location: Location, *words: str) -> None:
    if not all(re.fullmatch("[!-~]+", word) for word in words):
        raise InputError(f"The access key or the region for {location} has a space or a line break.", "Remove it.")


def _is_url(text: str) -> bool:
    try:
        return bool(re.fullmatch(r"https?://[-\w.:\[\]]+(/[-\w./]*)?", text, re.ASCII)) and urlsplit(text).port != 0
    except ValueError:
        return False
