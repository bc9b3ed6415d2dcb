"""The cluster file's sections on a company's network: registries, extra authorities and the proxy."""

from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from keelwright.model.spec import fields
from keelwright.model.spec.section import Section
from keelwright.model.spec.syntax import company as syntax
from keelwright.model.spec.syntax.scalars import FieldError

_Name = Annotated[
    str, BeforeValidator(syntax.registry_name), WithJsonSchema({"type": "string", "pattern": f"^{syntax.REGISTRY}$"})
]
_Mirror = Annotated[
    str, BeforeValidator(syntax.mirror_url), WithJsonSchema({"type": "string", "pattern": f"^{syntax.MIRROR_URL}$"})
]
_ProxyUrl = Annotated[fields.Secret, AfterValidator(syntax.proxy_url)]
_Exclusions = Annotated[
    tuple[Annotated[str, BeforeValidator(syntax.exclusion)], ...],
    BeforeValidator(syntax.exclusions, json_schema_input_type=list[str] | str),
]


class Registry(Section):
    """The credentials are for the server called `name` alone. A mirror takes its own from an entry of its name."""

    name: _Name = Field(description="Its host and port, as image names have them. _default: all without an entry.")
    mirrors: tuple[_Mirror, ...] = Field(default=(), description="URLs to pull its images from first, in order.")
    fallback: fields.Switch = Field(default=True, description="Whether it is asked itself when no mirror has an image.")
    ca: fields.Certificates | None = Field(default=None, description="The authority of its serving certificate.")
    cert: fields.Certificates | None = Field(default=None, description="A client certificate to show it.")
    key: fields.PrivateKey | None = Field(default=None, repr=False, description="That certificate's private key.")
    username: fields.Secret | None = Field(default=None, repr=False, description="The user to log in as.")
    password: fields.Secret | None = Field(default=None, repr=False, description="That user's password or token.")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        for pair in (("cert", "key"), ("username", "password")):
            for given, other in (pair, pair[::-1]):
                if getattr(self, given) and not getattr(self, other):
                    raise FieldError(f"`{given}` is given without `{other}`.", "Give both or neither.")
        if not (self.fallback or self.mirrors):
            raise FieldError("No server is left to pull from.", "Give `mirrors`, or remove this.", ("fallback",))
        if len(set(self.mirrors)) < len(self.mirrors):
            raise FieldError("A mirror is listed twice.", "List each once.", ("mirrors",))
        if self.name == syntax.ANY_REGISTRY and (self.ca or self.cert or self.username):
            raise FieldError(
                "Credentials are for one server, and this entry stands for all.",
                "Put them into an entry with the mirror's name. An authority for all servers goes into `trust`.",
            )
        return self


class HttpProxy(Section):
    http: _ProxyUrl | None = Field(default=None, repr=False, description="The proxy's URL for http:// requests.")
    https: _ProxyUrl | None = Field(default=None, repr=False, description="The proxy's URL for https:// requests.")
    no_proxy: _Exclusions = Field(default=(), description="Names and suffixes to reach directly, beside the cluster's.")

    @model_validator(mode="after")
    def _has_a_proxy(self) -> Self:
        if self.no_proxy and not (self.http or self.https):
            raise FieldError("There are exclusions, and no proxy.", "Give `https` or `http`, or remove `noProxy`.")
        return self
