"""The cluster file's section on logging in with OIDC. It has the shape of Kubernetes' AuthenticationConfiguration."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from keelwright.model.spec import fields
from keelwright.model.spec.company import MAX_URL, SERVER, URL_PATH
from keelwright.model.spec.section import Section
from keelwright.model.spec.syntax.scalars import FieldError, matching, text
from keelwright.model.spec.syntax.values import DNS_SUBDOMAIN

_MAX_ISSUERS = 64
_ISSUER_URL = f"https://{SERVER}{URL_PATH}"


def issuer_url(value: object) -> str:
    """It is not normalised: a token must name its issuer with these very characters."""
    remedy = "Write https://HOST[:PORT][/PATH], with no login or query, as the issuer's tokens have it in `iss`."
    return matching(value, _ISSUER_URL, "This is not an issuer's URL.", remedy, MAX_URL)


def _extra_key(value: object) -> str:
    remedy = "Write a domain of yours and a path, in lower case, such as example.com/tenant."
    key = matching(value, f"{DNS_SUBDOMAIN}/[-a-z0-9/._~%]+", "This is not a key for `extra`.", remedy)
    if re.match(r"([^/]*\.)?(k8s|kubernetes)\.io/", key):
        raise FieldError("Kubernetes keeps this domain for itself.", remedy)
    return key


def _not_empty(value: object) -> str:
    if not (written := text(value)).strip():
        raise FieldError("The value is empty.", "Give one, or remove the field.")
    return written


_Text = Annotated[str, BeforeValidator(_not_empty), WithJsonSchema({"type": fields.SCALAR})]
_Url = Annotated[str, BeforeValidator(issuer_url), fields.written_as(_ISSUER_URL)]


class Issuer(Section):
    url: _Url = Field(description="The issuer, as its tokens name it.")
    discovery_url: _Url | None = Field(
        default=None, alias="discoveryURL", description="Where its discovery document is, if not below `url`."
    )
    certificate_authority: fields.Certificates | None = Field(
        default=None, description="The CA of its serving certificate. Default: the system's and `trust`."
    )
    audiences: tuple[_Text, ...] = Field(description="A token must be for one of these: the client ids.")
    audience_match_policy: Literal["MatchAny"] = Field(default="MatchAny", description="The only supported policy.")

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
    def _has_one_source(self) -> Self:
        if bool(self.claim) == bool(self.expression):
            raise FieldError("This needs either `claim` or `expression`.", "Give exactly one of them.")
        return self


class PrefixedClaim(Claim):
    prefix: fields.Text | None = Field(default=None, description="What is put before the claim's value.")

    @model_validator(mode="after")
    def _has_a_prefix_with_a_claim(self) -> Self:
        if self.claim and self.prefix is None:
            raise FieldError("A claim needs a `prefix`.", 'Give one such as "oidc:", or "" for none.')
        if self.expression and self.prefix is not None:
            raise FieldError("An expression takes no prefix.", "Put it into the expression.", ("prefix",))
        return self


class ClaimRule(Claim):
    required_value: fields.Text | None = Field(default=None, description="The value that the claim must have.")
    message: _Text | None = Field(default=None, description="What is logged when the expression is false.")

    @model_validator(mode="after")
    def _has_matching_fields(self) -> Self:
        if (self.claim and self.message) or (self.expression and self.required_value):
            raise FieldError("`requiredValue` goes with `claim`, and `message` with `expression`.", "Remove the other.")
        return self


class ExtraMapping(Section):
    key: Annotated[str, BeforeValidator(_extra_key)] = Field(description="A key such as example.com/tenant.")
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
    claim_validation_rules: tuple[ClaimRule, ...] = Field(default=(), description="Rules for a token's claims.")
    claim_mappings: ClaimMappings = Field(description="How a token becomes a user.")
    user_validation_rules: tuple[UserRule, ...] = Field(default=(), description="Rules for the resulting user.")


class Authentication(Section):
    jwt: tuple[Jwt, ...] = Field(default=(), description="The OIDC issuers whose tokens the API servers accept.")

    @model_validator(mode="after")
    def _has_distinct_issuers(self) -> Self:
        if len(self.jwt) > _MAX_ISSUERS:
            raise FieldError("There are too many issuers.", f"An API server takes {_MAX_ISSUERS}.", ("jwt",))
        urls = [each.issuer.url for each in self.jwt]
        for index, url in enumerate(urls):
            if url in urls[:index]:
                remedy = "Give each issuer once, with all of its audiences."
                raise FieldError("This issuer is already in the list.", remedy, ("jwt", index, "issuer", "url"))
        return self
