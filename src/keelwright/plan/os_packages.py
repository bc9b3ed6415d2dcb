"""The system's packages that hosts lack."""

from collections.abc import Iterator

from keelwright.model.os_packages import packages_for
from keelwright.model.snapshot import Facts
from keelwright.model.spec import ClusterSpec, Host
from keelwright.model.steps import InstallPackages
from keelwright.plan.situation import Situation

_FOR_EVERY_HOST = {"curl", "ip", "tar", "zstd"}
_FOR_NODES = {"conntrack", "haproxy", "iptables", "libseccomp.so.2", "modprobe", "nft"}


def lacking(spec: ClusterSpec, host: Host, facts: Facts) -> list[str]:
    needed = _FOR_EVERY_HOST | (_FOR_NODES if host.is_node else set())
    needed |= {"haproxy"} if spec.monitoring.enabled else set()
    needed |= {"keepalived"} if host.is_master and spec.vip else set()
    return sorted(needed & facts.missing_programs)


def installations(situation: Situation) -> Iterator[InstallPackages]:
    for name, state in situation.staying.items():
        facts = state.facts
        if (missing := lacking(situation.record.spec, situation.in_file[name], facts)) and facts.package_manager:
            packages = packages_for(missing, facts.package_manager)
            yield InstallPackages(
                host=name,
                reason=f"it lacks {', '.join(packages)}",
                packages=packages,
                manager=facts.package_manager,
                distribution=facts.distribution,
                architecture=facts.architecture,
            )
