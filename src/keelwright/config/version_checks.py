"""A minor that is newer than Keelwright's tables has to be asked for, since it may as well be a slip of the hand."""

from collections.abc import Iterator

from keelwright.config.draft import Draft
from keelwright.config.mistake import Mistake
from keelwright.model import field_syntax as syntax
from keelwright.model.scalars import boolean
from keelwright.model.versions import ETCD_SERIES, KUBERNETES_SERIES, Version, series_name


def check(file: Draft) -> Iterator[Mistake]:
    for section, title, reader, newest in (
        ("kubernetes", "Kubernetes", syntax.kubernetes_version, max(KUBERNETES_SERIES)),
        ("etcd", "etcd", syntax.etcd_version, max(ETCD_SERIES)),
    ):
        field = file[section]["version"]
        version = field.read(reader)
        if version and Version.parse(version).series > newest and not file[section]["allowNewerMinor"].read(boolean):
            minor = series_name(newest)
            yield field.mistake(
                f"{title} {version} is newer than this Keelwright, whose newest minor is {minor}.",
                f"Upgrade Keelwright, or set `{section}.allowNewerMinor: true` to run it with the settings of {minor}.",
            )
