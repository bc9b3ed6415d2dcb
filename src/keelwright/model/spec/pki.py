"""The cluster file's section on certificates."""

from pydantic import Field

from keelwright.model.spec import fields
from keelwright.model.spec.section import Section
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.credentials import split_chain


class Intermediate(Section):
    cert: fields.Certificates = Field(description="Its certificate, perhaps followed by those of its issuers.")
    key: fields.PrivateKey = Field(repr=False, description="Its private key, EC or RSA.")
    chain: fields.Certificates | None = Field(
        default=None, description="The certificates of its issuers, the nearest first."
    )

    @property
    def certificate(self) -> str:
        """Its own alone: the controller manager refuses to sign with a bundle."""
        return split_chain(self.cert)[0]

    @property
    def issuers(self) -> str:
        """The rest of `cert`, and then `chain`."""
        return split_chain(self.cert)[1] + (self.chain or "")


class Pki(Section):
    ca: Intermediate | None = Field(default=None, description="An authority of your own to sign with.")
    leaf_lifetime: fields.LeafLifetime = Field(
        default="3650d", description="How long the components' certificates last, such as 90d. None outlives its CA."
    )

    @property
    def leaf_lifetime_seconds(self) -> int:
        return values.seconds_in(self.leaf_lifetime)
