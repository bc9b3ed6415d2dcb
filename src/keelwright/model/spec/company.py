"""The cluster file's `registries` and `httpProxy`."""

import re
from ipaddress import ip_network
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from keelwright.model.spec import fields
from keelwright.model.spec.section import Section
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import FieldError, matching, one_line, text

# containerd's name for every registry that has no entry.
ANY_REGISTRY = "_default"

SERVER = "[-A-Za-z0-9.]+(:[0-9]+)?"
URL_PATH = "(/[-A-Za-z0-9._~%@:+=]+)*/?"
REGISTRY = f"({ANY_REGISTRY}|{SERVER})"
MIRROR_URL = f"https?://{SERVER}{URL_PATH}"
# What Go's parser takes for a login. It silently ignores a proxy URL that it cannot parse.
_LOGIN = r"(?:[-A-Za-z0-9._~!$&'()*+,;=:]|%[0-9A-Fa-f]{2})+@"
_DOCKER_HUB = ("index.docker.io", "registry-1.docker.io")
MAX_URL = 2048


def registry_name(value: object) -> str:
    remedy = "Write it as image names do, with no scheme or path, such as docker.io or registry.example.com:5000."
    name = matching(value, REGISTRY, "This is not the name of a registry.", remedy)
    if name.lower() in _DOCKER_HUB:
        raise FieldError("Image names call this registry docker.io.", "Write docker.io.")
    return name if name == ANY_REGISTRY else _server(name)


def mirror_url(value: object) -> str:
    remedy = "Write https://HOST[:PORT][/PATH]. Its login goes into an entry of `registries` with that host's name."
    scheme, _, rest = matching(value, MIRROR_URL, "This is not a mirror's URL.", remedy, MAX_URL).partition("://")
    server, slash, path = rest.rstrip("/").partition("/")
    return f"{scheme}://{_server(server)}{slash}{path}"


def proxy_url(value: object) -> str:
    parts = re.fullmatch(rf"(https?)://({_LOGIN})?({SERVER})/?", text(value).strip(), re.IGNORECASE | re.ASCII)
    if not parts:
        raise FieldError(
            "This is not a proxy's URL.",
            "Write http://[USER:PASSWORD@]HOST:PORT. In a login, write @ / # ? % and \\ as %40 %2F %23 %3F %25 %5C.",
        )
    return f"{parts[1].lower()}://{parts[2] or ''}{_server(parts[3])}"


def exclusions(value: object) -> object:
    """Also accepts a comma-separated string, as in NO_PROXY."""
    return [each.strip() for each in value.split(",") if each.strip()] if isinstance(value, str) else value


def exclusion(value: object) -> str:
    written = one_line(value).lower()
    try:
        ip_network(written, strict=False)
    except ValueError:
        remedy = "Write a name such as example.com, a suffix such as .example.com, an address or a range."
        return matching(written, rf"(\*?\.)?(?!\.){SERVER}", "This cannot be excluded.", remedy).removeprefix("*")
    return written


def _server(written: str) -> str:
    host, _, port = written.partition(":")
    return values.address_or_name(host) + (f":{values.port(port)}" if port else "")


_Name = Annotated[str, BeforeValidator(registry_name), fields.written_as(REGISTRY)]
_Mirror = Annotated[str, BeforeValidator(mirror_url), fields.written_as(MIRROR_URL)]
_ProxyUrl = Annotated[fields.Secret, AfterValidator(proxy_url)]
_Exclusions = Annotated[
    tuple[Annotated[str, BeforeValidator(exclusion)], ...],
    BeforeValidator(exclusions, json_schema_input_type=list[str] | str),
]


class Registry(Section):
    """The credentials apply only to the server called `name`. A mirror needs an entry of its own for them."""

    name: _Name = Field(description="Its host and port, as image names have them. _default: all other registries.")
    mirrors: tuple[_Mirror, ...] = Field(default=(), description="URLs to pull its images from first, in order.")
    fallback: fields.Switch = Field(default=True, description="Whether to pull from it when no mirror has an image.")
    ca: fields.Certificates | None = Field(default=None, description="The CA of its serving certificate.")
    cert: fields.Certificates | None = Field(default=None, description="A client certificate for it.")
    key: fields.PrivateKey | None = Field(default=None, repr=False, description="That certificate's private key.")
    username: fields.Secret | None = Field(default=None, repr=False, description="The user to log in as.")
    password: fields.Secret | None = Field(default=None, repr=False, description="That user's password or token.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for pair in (("cert", "key"), ("username", "password")):
            for given, other in (pair, pair[::-1]):
                if getattr(self, given) and not getattr(self, other):
                    raise FieldError(f"`{given}` is given without `{other}`.", "Give both or neither.")
        if not (self.fallback or self.mirrors):
            raise FieldError("No server is left to pull from.", "Give `mirrors`, or remove this.", ("fallback",))
        if len(set(self.mirrors)) < len(self.mirrors):
            raise FieldError("A mirror is listed twice.", "List each once.", ("mirrors",))
        if self.name == ANY_REGISTRY and (self.ca or self.cert or self.username):
            raise FieldError(
                "Credentials are for one server, and this entry applies to all.",
                "Put them into an entry with the mirror's name. A CA for all servers goes into `trust`.",
            )
        return self


class HttpProxy(Section):
    http: _ProxyUrl | None = Field(default=None, repr=False, description="The proxy's URL for http:// requests.")
    https: _ProxyUrl | None = Field(default=None, repr=False, description="The proxy's URL for https:// requests.")
    no_proxy: _Exclusions = Field(default=(), description="More names and suffixes that bypass the proxy.")

    @model_validator(mode="after")
    def _has_a_proxy(self) -> Self:
        if self.no_proxy and not (self.http or self.https):
            raise FieldError("`noProxy` is set, but there is no proxy.", "Give `https` or `http`, or remove `noProxy`.")
        return self
