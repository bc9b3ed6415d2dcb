"""The cluster file's sections on Kubernetes, etcd and their components."""

from typing import Literal, Self

from pydantic import Field, model_validator

from keelwright.model.spec import fields
from keelwright.model.spec.login import Authentication
from keelwright.model.spec.section import Section
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import FieldError

_NEWER_MINOR = "Whether `version` may be a newer minor than this Keelwright knows."


class ExtraFile(Section):
    path: fields.HostPath = Field(description="The file's absolute path on the host.")
    content: fields.Text = Field(default="", repr=False, description="Its text. Plans hide it if it may hold a secret.")
    source: fields.LocalPath | None = Field(
        default=None, description="A UTF-8 file to take the text from, relative to the cluster file."
    )
    mode: fields.FileMode = Field(default="0600", description="Its permissions, in octal.")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        has_source = self.source is not None
        # A full dump spells out the empty default beside `source`, and must be read back.
        has_content = bool(self.content) if has_source else "content" in self.model_fields_set
        values.one_source(has_content=has_content, has_source=has_source)
        return self


class Volume(Section):
    host_path: fields.HostPath = Field(description="A file or a folder that exists on the host.")
    mount_path: fields.HostPath | None = Field(
        default=None, description="Where the component sees it. Default: at the same path."
    )
    read_only: fields.Switch = Field(default=True, description="Whether the component may only read it.")


class ComponentSettings(Section):
    extra_args: fields.ExtraArgs = Field(
        default={}, description="Flags by name. A list repeats a flag, and null drops one of Keelwright's."
    )
    files: tuple[ExtraFile, ...] = Field(default=(), description="Files for the hosts that run it.")
    volumes: tuple[Volume, ...] = Field(default=(), description="Host paths to mount for it.")
    env: fields.Environment = Field(
        default={}, repr=False, description="Environment variables. Their values are never shown in plans."
    )


class ApiServer(ComponentSettings):
    port: fields.Port = Field(default=6443, description="The port that it binds on its host's own address.")


class Kubelet(ComponentSettings):
    config: fields.FreeSettings = Field(
        default={}, description="Settings merged over Keelwright's KubeletConfiguration."
    )
    reserve: Literal["auto", "none"] | None = Field(
        default=None,
        description="auto: keep memory and processor from pods for the system and the control plane, sized from the "
        "host. none: only what `config` reserves. Default: auto.",
        exclude_if=lambda value: value is None,
    )


class Proxy(ComponentSettings):
    enabled: fields.Switch = Field(default=True, description="Whether kube-proxy runs.")
    replaced_by: fields.ClusterName | None = Field(
        default=None,
        description="What serves Services on the built-in network in place of kube-proxy, such as kube-router. "
        "You install it, and `verify` tests it.",
        exclude_if=lambda value: value is None,
    )

    @model_validator(mode="after")
    def _is_replaced_only_when_off(self) -> Self:
        if self.enabled and self.replaced_by:
            raise FieldError("kube-proxy still runs.", "Set `enabled: false`, or remove this.", ("replacedBy",))
        return self

    @property
    def serves_services(self) -> bool:
        """Whether it, or what stands in for it, does."""
        return self.enabled or self.replaced_by is not None


class Kubernetes(Section):
    version: fields.KubernetesVersion = Field(description="The release to run, as x.y.z.")
    allow_newer_minor: fields.Switch = Field(default=False, description=_NEWER_MINOR)
    runtime: Literal["systemd", "pods"] = Field(
        default="systemd", description="How etcd, the API server, the controller manager and the scheduler run."
    )
    api_server: ApiServer = Field(default=ApiServer(), description="Settings of kube-apiserver.")
    controller_manager: ComponentSettings = Field(
        default=ComponentSettings(), description="Settings of kube-controller-manager."
    )
    scheduler: ComponentSettings = Field(default=ComponentSettings(), description="Settings of kube-scheduler.")
    kubelet: Kubelet = Field(default=Kubelet(), description="Settings of the kubelet.")
    proxy: Proxy = Field(default=Proxy(), description="Settings of kube-proxy.")
    authentication: Authentication = Field(default=Authentication(), description="How users log in.")
    profile: Literal["default", "cis"] = Field(default="default", description="cis: the CIS benchmark's settings.")


class ExternalEtcd(Section):
    endpoints: fields.EtcdUrls = Field(description="The client URLs of its members, as https://HOST:PORT.")
    ca: fields.Certificates | None = Field(default=None, description="The CA of its serving certificates.")
    cert: fields.Certificates | None = Field(default=None, description="The API servers' client certificate.")
    key: fields.PrivateKey | None = Field(default=None, repr=False, description="That certificate's private key.")


class Etcd(ComponentSettings):
    version: fields.EtcdVersion | None = Field(
        default=None, description="A release of 3.4 or later, as x.y.z. Each Kubernetes minor has a default."
    )
    allow_newer_minor: fields.Switch = Field(default=False, description=_NEWER_MINOR)
    auxiliary: fields.Switch = Field(default=False, description="Whether a single etcd host runs two extra members.")
    external: ExternalEtcd | None = Field(default=None, description="An external etcd cluster, instead of the role.")
