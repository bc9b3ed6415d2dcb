"""The types of the cluster file's fields: each joins a syntax to the JSON Schema of what may be typed."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, JsonValue, PlainSerializer, PlainValidator, WithJsonSchema

from keelwright.model import dual_stack
from keelwright.model.spec.syntax import backup, calendar, credentials, scalars
from keelwright.model.spec.syntax import values as syntax

_SCALAR = ["string", "number", "boolean"]


class Local(Enum):
    """Marks a field that `keelwright.config` completes from the workstation, wherever in the file it stands."""

    PEM = auto()
    SECRET = auto()
    PATH = auto()


def written_as(pattern: str, **more: Any) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", "pattern": f"^({pattern})$", **more})


def _integer(lowest: int, highest: int) -> WithJsonSchema:
    return WithJsonSchema({"type": "integer", "minimum": lowest, "maximum": highest})


def _mapping(key_pattern: str, values: dict[str, Any]) -> WithJsonSchema:
    keys = {"pattern": f"^{key_pattern}$"}
    return WithJsonSchema({"type": "object", "propertyNames": keys, "additionalProperties": values})


def _pair(single: str) -> WithJsonSchema:
    halves = {"type": "array", "items": {"type": "string"}, "minItems": 1, "maxItems": 2}
    return WithJsonSchema({"anyOf": [{"type": "string", "pattern": f"^{single}$"}, halves]})


def _credential(itself: dict[str, Any]) -> WithJsonSchema:
    places = {"env": {"type": "string", "pattern": f"^{syntax.ENV_NAME}$"}, "file": {"type": "string", "minLength": 1}}
    reference = {"type": "object", "properties": places, "additionalProperties": False}
    return WithJsonSchema({"anyOf": [itself, reference | {"minProperties": 1, "maxProperties": 1}]})


ClusterName = Annotated[str, BeforeValidator(syntax.cluster_name), written_as(syntax.DNS_LABEL, maxLength=32)]
HostName = Annotated[str, BeforeValidator(syntax.host_name), written_as(syntax.DNS_SUBDOMAIN, maxLength=63)]
KubernetesVersion = Annotated[str, BeforeValidator(syntax.kubernetes_version), written_as(syntax.VERSION)]
EtcdVersion = Annotated[str, BeforeValidator(syntax.etcd_version), written_as(syntax.VERSION)]
Switch = Annotated[bool, BeforeValidator(scalars.boolean)]

Port = Annotated[int, BeforeValidator(syntax.port), _integer(*syntax.PORTS)]
RouterId = Annotated[int, BeforeValidator(syntax.router_id), _integer(*syntax.ROUTER_IDS)]
NodePrefix = Annotated[int, BeforeValidator(syntax.node_prefix), _integer(*syntax.NODE_PREFIXES)]
Mtu = Annotated[int, BeforeValidator(syntax.mtu), _integer(*syntax.MTUS)]

_ADDRESS = r"([0-9]{1,3}\.){3}[0-9]{1,3}"
_AS_WRITTEN = PlainSerializer(dual_stack.Pair.as_written)
Addresses = Annotated[dual_stack.Addresses, PlainValidator(dual_stack.addresses), _AS_WRITTEN, _pair(_ADDRESS)]
Ranges = Annotated[dual_stack.Ranges, PlainValidator(dual_stack.ranges), _AS_WRITTEN, _pair(f"{_ADDRESS}/[0-9]{{1,2}}")]
Entrances = Annotated[dual_stack.Entrances, PlainValidator(dual_stack.entrances), _AS_WRITTEN, _pair("[-A-Za-z0-9.]+")]
CertificateName = Annotated[str, BeforeValidator(dual_stack.certificate_name), written_as("[-A-Za-z0-9.:]+")]
AddressOrName = Annotated[str, BeforeValidator(syntax.address_or_name), written_as("[-A-Za-z0-9.]+")]
DnsName = Annotated[str, BeforeValidator(syntax.dns_name), written_as("[-A-Za-z0-9.]+")]
Interface = Annotated[str, BeforeValidator(syntax.interface), written_as(syntax.INTERFACE, maxLength=15)]

_FlagName = Annotated[str, BeforeValidator(syntax.flag_name)]
_FlagValue = Annotated[str, BeforeValidator(syntax.flag_value)]
ExtraArgs = Annotated[
    Mapping[_FlagName, Annotated[tuple[_FlagValue, ...] | None, BeforeValidator(syntax.flag_values)]],
    _mapping(syntax.FLAG_NAME, {"type": [*_SCALAR, "array", "null"], "items": {"type": _SCALAR}, "minItems": 1}),
]

_EnvName = Annotated[str, BeforeValidator(syntax.env_name)]
_EnvValue = Annotated[str, BeforeValidator(syntax.env_value)]
Environment = Annotated[Mapping[_EnvName, _EnvValue], _mapping(syntax.ENV_NAME, {"type": _SCALAR})]

FreeSettings = Annotated[
    Mapping[str, JsonValue], BeforeValidator(scalars.json_value), WithJsonSchema({"type": "object"})
]

HostPath = Annotated[str, BeforeValidator(syntax.host_path), written_as(syntax.HOST_PATH)]
LocalPath = Annotated[str, BeforeValidator(syntax.local_path)]
# It need not exist: a file can be validated on a machine that never uses it.
AbsoluteLocalPath = Annotated[LocalPath, Local.PATH]
FileContent = Annotated[str, BeforeValidator(scalars.text), WithJsonSchema({"type": _SCALAR})]
FileMode = Annotated[str, BeforeValidator(syntax.file_mode), written_as(syntax.FILE_MODE, type=["string", "integer"])]

LabelKey = Annotated[str, BeforeValidator(syntax.label_key), written_as(syntax.LABEL_KEY)]
_LABEL_VALUE = {"type": [*_SCALAR, "null"], "pattern": f"^({syntax.LABEL_NAME})?$"}
LabelValue = Annotated[str, BeforeValidator(syntax.label_value), WithJsonSchema(_LABEL_VALUE)]
Labels = Annotated[Mapping[LabelKey, LabelValue], _mapping(syntax.LABEL_KEY, _LABEL_VALUE)]
Zone = Annotated[str, BeforeValidator(syntax.zone), written_as(syntax.LABEL_NAME, type=_SCALAR)]

SshHost = Annotated[str, BeforeValidator(syntax.ssh_host), written_as(syntax.SSH_HOST)]
SshUser = Annotated[str, BeforeValidator(syntax.ssh_user), written_as(syntax.SSH_USER)]
HostKey = Annotated[str, BeforeValidator(syntax.host_key)]

Digest = Annotated[str, BeforeValidator(syntax.digest), written_as(syntax.DIGEST)]
Image = Annotated[str, BeforeValidator(syntax.image), written_as(syntax.IMAGE)]
ShellCommand = Annotated[str, BeforeValidator(syntax.shell_command), WithJsonSchema({"type": _SCALAR})]
Seconds = Annotated[int, BeforeValidator(syntax.seconds), _integer(*syntax.SECONDS)]
BatchSize = Annotated[int, BeforeValidator(syntax.batch_size), _integer(*syntax.BATCH_SIZES)]
LeafLifetime = Annotated[str, BeforeValidator(syntax.leaf_lifetime), written_as(syntax.DURATION)]

_PEM_OR_PATH = _credential({"type": "string", "minLength": 1})
Certificates = Annotated[str, BeforeValidator(credentials.certificates), _PEM_OR_PATH, Local.PEM]
PrivateKey = Annotated[str, BeforeValidator(credentials.private_key), _PEM_OR_PATH, Local.PEM]
Secret = Annotated[
    str, BeforeValidator(credentials.secret), _credential({"type": _SCALAR, "minLength": 1}), Local.SECRET
]

_URL = {"type": "string", "pattern": f"^{syntax.SERVER_URL}$"}
EtcdUrls = Annotated[
    tuple[Annotated[str, BeforeValidator(syntax.etcd_url)], ...],
    AfterValidator(syntax.etcd_urls),
    WithJsonSchema({"type": "array", "items": _URL, "minItems": 1, "uniqueItems": True}),
]

BackupDestination = Annotated[str, BeforeValidator(backup.destination), written_as(backup.DESTINATION)]
BackupsKept = Annotated[int, BeforeValidator(backup.kept), _integer(*backup.KEPT)]
CalendarEvent = Annotated[str, BeforeValidator(calendar.calendar_event), written_as(calendar.CHARACTERS)]
AgeRecipient = Annotated[str, BeforeValidator(backup.age_recipient), written_as(backup.AGE_RECIPIENT)]
S3Url = Annotated[str, BeforeValidator(backup.s3_url), WithJsonSchema(_URL)]
S3Region = Annotated[str, BeforeValidator(backup.s3_region), written_as(backup.S3_REGION)]
