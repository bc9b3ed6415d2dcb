"""The command-line options of an import, which override the imported files."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

from keelwright.errors import InputError
from keelwright.importers import syntax
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import FieldError

T = TypeVar("T")


@dataclass(frozen=True)
class Choices:
    name: str | None = None
    kubernetes: str | None = None
    endpoint: tuple[str, int | None] | None = None
    endpoint_mode: str | None = None

    @classmethod
    def parse(cls, name: str | None, kubernetes: str | None, endpoint: str | None, endpoint_mode: str | None) -> Self:
        return cls(
            None if name is None else option("--name", name, values.cluster_name),
            None if kubernetes is None else option("--kubernetes", kubernetes, values.kubernetes_version),
            None if endpoint is None else option("--endpoint", endpoint, syntax.host_and_port),
            endpoint_mode and str(endpoint_mode),
        )


def option(name: str, written: str, read: Callable[[str], T]) -> T:
    try:
        return read(written)
    except FieldError as error:
        raise InputError(f"{name} {written!r}: {error.message}", error.remedy) from None
