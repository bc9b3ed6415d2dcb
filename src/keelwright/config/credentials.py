"""Credentials that the cluster file takes from the environment or from other files."""

import os
from collections.abc import Iterator
from pathlib import Path

from keelwright.config import encoding, limits, local_files, marked
from keelwright.config.draft import Draft
from keelwright.config.mistake import Mistake, UnreadableError
from keelwright.model.spec.fields import Local
from keelwright.model.spec.syntax.credentials import is_pem_text
from keelwright.model.spec.syntax.scalars import FieldError, matching
from keelwright.model.spec.syntax.values import ENV_NAME, local_path


def inline(file: Draft, folder: Path) -> Iterator[Mistake]:
    """Replaces each reference with the text that it names, so that the recorded file stands on its own."""
    for mark in (Local.PEM, Local.SECRET):
        for field in marked.places(file, mark):
            written = field.written
            if mark is Local.PEM and isinstance(written, str) and not is_pem_text(written):
                written = {"file": written.strip()}
            if isinstance(written, dict):
                try:
                    file.put(field.at, _follow(written, folder))
                except FieldError as error:
                    yield field.mistake(error.message, error.remedy)


def _follow(reference: dict[str, object], folder: Path) -> str:
    if list(reference) == ["env"]:
        return _from_environment(reference["env"])
    if list(reference) == ["file"]:
        return _from_file(local_files.absolute(local_path(reference["file"]), folder))
    raise FieldError("This mapping does not say where the value is.", "Write {env: NAME} or {file: PATH}.")


def _from_environment(written: object) -> str:
    message = "This is not the name of an environment variable."
    name = matching(written, ENV_NAME, message, "Write the name alone, without a '$'.")
    if not (found := os.environ.get(name, "")).strip():
        state = "empty" if name in os.environ else "not set"
        raise FieldError(f"The environment variable {name} is {state}.", "Export it, or write {file: PATH}.")
    return found


def _from_file(path: Path) -> str:
    # The path is not shown: what was taken for one may be the credential itself.
    saved = local_files.read_bytes(path, limits.MAX_CREDENTIAL_BYTES + 1, "the file that this names")
    remedy = "Name a text file that holds the credential. `openssl` converts DER and PKCS #12 to PEM."
    if len(saved) > limits.MAX_CREDENTIAL_BYTES:
        raise FieldError("The file that this names is too large for a credential.", remedy)
    try:
        found = encoding.decode(saved)
    except UnreadableError:
        raise FieldError("The file that this names is not text.", remedy) from None
    if not found.strip():
        raise FieldError("The file that this names is empty.", remedy)
    return found
