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


def _useful(host: Host, facts: Facts) -> set[str]:
    """Without the parser, containerd confines no container and starts none that asks for a profile."""
    return {"apparmor_parser"} if host.is_node and facts.apparmor else set()


def installations(situation: Situation) -> Iterator[InstallPackages]:
    for name, state in situation.staying.items():
        facts = state.facts
        if not facts.package_manager:
            continue
        host = situation.in_file[name]
        packages = packages_for(lacking(situation.record.spec, host, facts), facts.package_manager)
        useful = packages_for(_useful(host, facts) & facts.missing_programs, facts.package_manager)
        optional = tuple(package for package in useful if package not in facts.unavailable_packages)
        if packages or optional:
            yield InstallPackages(
                host=name,
                reason=f"it lacks {', '.join((*packages, *optional))}",
                packages=packages,
                optional=optional,
                manager=facts.package_manager,
                distribution=facts.distribution,
                architecture=facts.architecture,
            )
