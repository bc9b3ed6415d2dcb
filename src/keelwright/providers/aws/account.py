"""Calls to AWS, and its errors in our terms."""

import asyncio
import re
import threading
from collections.abc import Mapping
from functools import partial
from typing import Any

import boto3
from botocore import exceptions, xform_name
from botocore.config import Config

from keelwright.errors import Code, InputError, KeelwrightError
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.providers.cloud.api import CLUSTER, HOST, NETWORK, is_ours, name_prefix, owner_labels
from keelwright.providers.cloud.retries import NotYetError, TransientError, retry_transient

Json = dict[str, Any]

_ACTION_PREFIXES = {"ec2": "ec2", "elbv2": "elasticloadbalancing"}
_THROTTLES = ("RequestLimitExceeded", "Throttling", "ThrottlingException", "RequestThrottled")
_DENIALS = ("UnauthorizedOperation", "AccessDenied", "AccessDeniedException")
_BAD_CREDENTIALS = ("AuthFailure", "InvalidClientTokenId", "ExpiredToken", "RequestExpired", "SignatureDoesNotMatch")
# Errors of a call that came too early or too late. Observing again tells which.
_EVENTUAL_CONSISTENCY = (
    *("NotFound", "InUse", "Duplicate", "AlreadyExists", "AlreadyAssociated", "DependencyViolation", "Idempotent"),
    *("IncorrectState", "IncorrectInstanceState", "InvalidTarget"),
)
_NOT_TERMINATED = ["pending", "running", "stopping", "stopped", "shutting-down"]
_CREDENTIALS_REMEDY = "Log in, or set AWS_PROFILE."


class CodedError(NotYetError):
    def __init__(self, message: str, aws_code: str) -> None:
        super().__init__(message)
        self.aws_code = aws_code


class Account:
    def __init__(self, spec: ClusterSpec) -> None:
        self.spec, self.prefix, self.vpc = spec, name_prefix(spec), str(spec.provider.network)
        self._session: Any = None
        self._clients: dict[str, Any] = {}
        # A session is not safe for threads. Its clients are.
        self._lock = threading.Lock()

    async def ec2(self, action: str, **parameters: Any) -> Json:
        return await self._call("ec2", action, parameters)

    async def elb(self, action: str, **parameters: Any) -> Json:
        return await self._call("elbv2", action, parameters)

    async def listed(self, action: str, key: str, filters: Mapping[str, str | list[str]], **options: Any) -> list[Json]:
        """All pages of an EC2 listing."""
        named = [{"Name": name, "Values": [v] if isinstance(v, str) else v} for name, v in filters.items()]
        found: list[Json] = []
        more: Json = {}
        while True:
            page = await self.ec2(action, Filters=named, **options, **more)
            found += page[key]
            if not page.get("NextToken"):
                return found
            more = {"NextToken": page["NextToken"]}

    async def owned(self, action: str, key: str, host: str | None = None) -> list[Json]:
        labels = {CLUSTER: self.spec.name, NETWORK: self.vpc} | ({HOST: host} if host else {})
        filters: dict[str, str | list[str]] = {f"tag:{name}": value for name, value in labels.items()}
        if key == "Reservations":
            filters["instance-state-name"] = _NOT_TERMINATED
        found = await self.listed(action, key, filters)
        if key == "Reservations":
            found = [instance for reservation in found for instance in reservation["Instances"]]
        return [each for each in found if is_ours(self.spec, tags_of(each))]

    async def interfaces(self, host: str | None = None) -> dict[str, Json]:
        found = await self.owned("DescribeNetworkInterfaces", "NetworkInterfaces", host)
        return {tags_of(each)[HOST]: each for each in found if HOST in tags_of(each)}

    async def interface(self, host: str) -> Json:
        for found in (await self.interfaces(host)).values():
            return found
        raise NotYetError(f"{host}: its network interface is not visible yet.")

    async def allowed_values(self, shape: str) -> list[str]:
        """The values that EC2's API description lists for one of its types."""
        client = await asyncio.to_thread(self._client, "ec2")
        return list(client.meta.service_model.shape_for(shape).enum)

    def tags(self, name: str, more: Mapping[str, str]) -> list[Json]:
        labels = {"Name": f"{self.spec.name}-{name}", **owner_labels(self.spec), **more}
        return [{"Key": key, "Value": value} for key, value in labels.items()]

    def tagged(self, kind: str, name: str, more: Mapping[str, str]) -> Json:
        """Tags to pass when a resource is created, so that it never exists without them."""
        return {"ResourceType": kind, "Tags": self.tags(name, more)}

    async def _call(self, service: str, action: str, parameters: Json) -> Json:
        return await retry_transient(partial(asyncio.to_thread, self._send, service, action, parameters))

    def _send(self, service: str, action: str, parameters: Json) -> Json:
        named = f"{_ACTION_PREFIXES[service]}:{action}"
        try:
            answer: Json = getattr(self._client(service), xform_name(action))(**parameters)
        except exceptions.ClientError as error:
            if error.response.get("Error", {}).get("Code") == "DryRunOperation":
                # That is how a dry run succeeds.
                return {}
            raise _error_of(named, error.response) from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError) as error:
            raise TransientError(f"AWS did not answer {named}: {error}") from None
        except (exceptions.BotoCoreError, ValueError) as error:
            raise InputError(f"Cannot call AWS: {error}.", _CREDENTIALS_REMEDY) from None
        return answer

    def _client(self, service: str) -> Any:
        with self._lock:
            self._session = self._session or boto3.Session(region_name=self.spec.provider.region)
            if service not in self._clients:
                # Its own retries would sleep in a thread, where nothing can interrupt them.
                config = Config(retries={"total_max_attempts": 1}, connect_timeout=10, max_pool_connections=32)
                self._clients[service] = self._session.client(service, config=config)
            return self._clients[service]


def tags_of(described: Mapping[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in described.get("Tags") or described.get("TagSet") or ()}


def _error_of(action: str, response: Json) -> KeelwrightError:
    code, detail = (str(response.get("Error", {}).get(key, "")) for key in ("Code", "Message"))
    # What follows is kilobytes of ciphertext.
    detail = detail.partition("Encoded authorization")[0].strip().rstrip(".")
    message = f"AWS refused {action}: {code}: {detail}."
    if code in _DENIALS:
        # A call may need permissions for other actions than its own.
        lacking = named[1] if (named := re.search(r"not authorized to perform:? (\w+:\w+)", detail)) else action
        return KeelwrightError(
            message, f"Allow {lacking}. docs/how-to/clouds.md lists the permissions.", code=Code.PERMISSION
        )
    if code in _BAD_CREDENTIALS:
        return KeelwrightError(message, _CREDENTIALS_REMEDY, code=Code.PERMISSION)
    if code.startswith("Insufficient"):
        return KeelwrightError(message, "Try again later, or choose another machine type or subnet.", code=Code.QUOTA)
    if code in _THROTTLES or response["ResponseMetadata"].get("HTTPStatusCode", 0) >= 500:
        return TransientError(message)
    if code.endswith("LimitExceeded") or code.startswith("TooMany"):
        return KeelwrightError(message, "Have that quota raised, and run this again.", code=Code.QUOTA)
    if any(word in code for word in _EVENTUAL_CONSISTENCY) and not code.startswith(("InvalidAMIID", "InvalidVpcID")):
        return CodedError(message, code)
    return KeelwrightError(message, "Check the provider's settings in the file.", code=Code.CLOUD)
