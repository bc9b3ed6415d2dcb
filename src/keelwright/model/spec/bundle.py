"""`artifacts.bundle` in the cluster file: a path, or a URL with a digest."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from keelwright.model.spec import fields
from keelwright.model.spec.section import Section
from keelwright.model.spec.syntax.scalars import FieldError, matching, text
from keelwright.model.spec.syntax.values import local_path, port

SHA256 = "([Ss][Hh][Aa]256:)?[0-9A-Fa-f]{64}"
_URL = (
    r"https?://([-A-Za-z0-9._~%!$&*+,;=:]+@)?([-A-Za-z0-9._]+|\[[0-9A-Fa-f:]+\])(:(?P<port>[0-9]+))?"
    r"/[-A-Za-z0-9._~%!$&'()*+,;=:@/?]+"
)


def sha256(value: object) -> str:
    remedy = "Write the 64 hexadecimal digits that `sha256sum` prints, or an image's digest as its registry shows it."
    return matching(text(value).strip(), SHA256, "This is not a SHA-256 digest.", remedy)[-64:].lower()


def _url(value: str) -> str:
    remedy = "Write https://HOST/PATH or http://HOST/PATH, with a space as %20. For a local file, write `bundle: PATH`."
    url = matching(value.strip(), _URL, "This is not the URL of a bundle.", remedy, 8000)
    if (parts := re.fullmatch(_URL, url)) and parts["port"]:
        port(parts["port"])
    try:
        urlsplit(url)
    except ValueError:
        raise FieldError("This is not an IPv6 address in brackets.", remedy) from None
    return url


_Digest = Annotated[str, BeforeValidator(sha256), fields.written_as(SHA256)]


class BundleUrl(Section):
    url: Annotated[fields.Secret, AfterValidator(_url)] = Field(
        repr=False, description="Where the hosts fetch the bundle. It may hold a login or a signature."
    )
    sha256: _Digest = Field(description="What `sha256sum` prints for the bundle.")

    def __str__(self) -> str:
        """Without the login and the query."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _location(value: object) -> BundleUrl | str:
    if isinstance(value, dict | BundleUrl):
        return BundleUrl.model_validate(value)
    # The loader may already have put the cluster file's folder in front of it.
    if re.search("(^|/)(https?|s3|gs|ftp|file):/", path := local_path(value), re.IGNORECASE):
        raise FieldError("A URL needs the bundle's digest beside it.", "Write {url: https://..., sha256: DIGEST}.")
    return path


BundleLocation = Annotated[
    BundleUrl | str, PlainValidator(_location, json_schema_input_type=BundleUrl | str), fields.Local.PATH
]
