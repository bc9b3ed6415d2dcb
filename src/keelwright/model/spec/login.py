"""The cluster file's section on logging in with OIDC. It has the shape of Kubernetes' AuthenticationConfiguration."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from keelwright.model.spec import fields
from keelwright.model.spec.section import Section
from keelwright.model.spec.syntax import company as syntax
from keelwright.model.spec.syntax import scalars
from keelwright.model.spec.syntax.scalars import FieldError

_MOST_ISSUERS = 64
_SCALAR = WithJsonSchema({"type": ["string", "number", "boolean"]})

_Text = Annotated[str, BeforeValidator(syntax.filled), _SCALAR]
_TextOrEmpty = Annotated[str, BeforeValidator(scalars.text), _SCALAR]
_Url = Annotated[
    str, BeforeValidator(syntax.issuer_url), WithJsonSchema({"type": "string", "pattern": f"^{syntax.ISSUER_URL}$"})
]


class Issuer(Section):
    url: _Url = Field(description="The issuer, as its tokens name it.")
    discovery_url: _Url | None = Field(
        default=None, alias="discoveryURL", description="Where its discovery document is, if not below `url`."
    )
    certificate_authority: fields.Certificates | None = Field(
        default=None, description="The authority of its serving certificate. Default: the system's and `trust`."
    )
    audiences: tuple[_Text, ...] = Field(description="A token must be for one of these: the client ids.")
    audience_match_policy: Literal["MatchAny"] = Field(default="MatchAny", description="The only policy there is.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.audiences or len(set(self.audiences)) < len(self.audiences):
            raise FieldError("The list is empty, or has a repeat.", "List each client id once.", ("audiences",))
        if self.discovery_url and self.discovery_url.rstrip("/") == self.url.rstrip("/"):
            remedy = "Remove it, or give the full URL of the openid-configuration document."
            raise FieldError("This is the issuer's own URL.", remedy, ("discoveryURL",))
        return self


class Claim(Section):
    claim: _Text | None = Field(default=None, description="The name of a claim.")
    expression: _Text | None = Field(default=None, description="A CEL expression over `claims`, in place of `claim`.")

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if bool(self.claim) == bool(self.expression):
            raise FieldError("This needs either `claim` or `expression`.", "Give exactly one of them.")
        return self


class PrefixedClaim(Claim):
    prefix: _TextOrEmpty | None = Field(default=None, description="What is put before the claim's value.")

    @model_validator(mode="after")
    def _has_a_prefix_with_a_claim(self) -> Self:
        if self.claim and self.prefix is None:
            raise FieldError("A claim needs a `prefix`.", 'Give one such as "oidc:", or "" for none.')
        if self.expression and self.prefix is not None:
            raise FieldError("An expression takes no prefix.", "Put it into the expression.", ("prefix",))
        return self


class ClaimRule(Claim):
    required_value: _TextOrEmpty | None = Field(default=None, description="The value that the claim must have.")
    message: _Text | None = Field(default=None, description="What is logged when the expression is false.")

    @model_validator(mode="after")
    def _has_what_suits_it(self) -> Self:
        if (self.claim and self.message) or (self.expression and self.required_value):
            raise FieldError("`requiredValue` goes with `claim`, and `message` with `expression`.", "Remove the other.")
        return self


class ExtraMapping(Section):
    key: Annotated[str, BeforeValidator(syntax.extra_key)] = Field(description="A key such as example.com/tenant.")
    value_expression: _Text = Field(description="A CEL expression over `claims` that gives its values.")


class ClaimMappings(Section):
    username: PrefixedClaim = Field(description="Where the user's name comes from.")
    groups: PrefixedClaim | None = Field(default=None, description="Where the user's groups come from.")
    uid: Claim | None = Field(default=None, description="Where the user's UID comes from.")
    extra: tuple[ExtraMapping, ...] = Field(default=(), description="More attributes of the user.")


class UserRule(Section):
    expression: _Text = Field(description="A CEL expression over `user` that must be true.")
    message: _Text | None = Field(default=None, description="What is logged when it is false.")


class Jwt(Section):
    issuer: Issuer = Field(description="Who signs the tokens.")
    claim_validation_rules: tuple[ClaimRule, ...] = Field(default=(), description="What a token must say.")
    claim_mappings: ClaimMappings = Field(description="How a token becomes a user.")
    user_validation_rules: tuple[UserRule, ...] = Field(default=(), description="What that user must be like.")


class Authentication(Section):
    jwt: tuple[Jwt, ...] = Field(default=(), description="The OIDC issuers whose tokens the API servers accept.")

    @model_validator(mode="after")
    def _has_distinct_issuers(self) -> Self:
        if len(self.jwt) > _MOST_ISSUERS:
            raise FieldError("There are too many issuers.", f"An API server takes {_MOST_ISSUERS}.", ("jwt",))
        urls = [each.issuer.url for each in self.jwt]
        for index, url in enumerate(urls):
            if url in urls[:index]:
                remedy = "Give each issuer once, with all of its audiences."
                raise FieldError("This issuer is already in the list.", remedy, ("jwt", index, "issuer", "url"))
        return self
