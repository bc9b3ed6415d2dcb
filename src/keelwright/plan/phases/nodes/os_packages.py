"""The system's packages that hosts lack."""

from collections.abc import Iterator

from keelwright.model.catalog.os_packages import can_run_iptables, extra_modules_package, packages_for
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.state.snapshot import Facts
from keelwright.model.steps import InstallPackages
from keelwright.plan.context import PlanContext
from keelwright.render.outbound import proxy_environment, proxy_exports

_FOR_EVERY_HOST = {"curl", "ip", "tar", "zstd"}
_FOR_NODES = {"conntrack", "haproxy", "iptables", "libseccomp.so.2", "modprobe", "nft"}


def lacking(spec: ClusterSpec, host: Host, facts: Facts) -> list[str]:
    needed = _FOR_EVERY_HOST | (_FOR_NODES if host.is_node else set())
    needed |= {"haproxy"} if spec.monitoring.enabled else set()
    needed |= {"modprobe"} if "modprobe" in facts.missing_binaries and spec.settings_for(host).modules else set()
    needed |= {"keepalived"} if host.is_control_plane and spec.vip else set()
    return sorted(needed & facts.missing_binaries)


def worth_trying(host: Host, facts: Facts) -> tuple[str, ...]:
    """The optional packages that are yet to be asked for."""
    if not (host.is_node and facts.package_manager):
        return ()
    # Without the parser, containerd confines no container and starts none that asks for a profile.
    needs = {"apparmor_parser"} & facts.missing_binaries if facts.apparmor else ()
    useful = (*packages_for(needs, facts.package_manager), *filter(None, [package_of_modules(facts)]))
    return tuple(package for package in useful if package not in facts.tried_packages)


def package_of_modules(facts: Facts) -> str | None:
    is_lacking = "br_netfilter" in facts.missing_modules or not can_run_iptables(facts.missing_modules)
    return extra_modules_package(facts.kernel) if is_lacking and facts.package_manager == "dnf" else None


def installations(context: PlanContext) -> Iterator[InstallPackages]:
    absent = set(context.absent)
    return _installations(context, [name for name in context.staying if name not in absent])


def forecast(context: PlanContext) -> Iterator[InstallPackages]:
    """For the machines that are yet to be made. Their real steps are planned once they have been observed."""
    return _installations(context, context.absent)


def _installations(context: PlanContext, names: list[str]) -> Iterator[InstallPackages]:
    steps = (installation(context.record.spec, context.in_file[name], context.hosts[name].facts) for name in names)
    return filter(None, steps)


def installation(spec: ClusterSpec, host: Host, facts: Facts) -> InstallPackages | None:
    if not facts.package_manager:
        return None
    packages = packages_for(lacking(spec, host, facts), facts.package_manager)
    optional = worth_trying(host, facts)
    wanted = spec.settings_for(host).packages
    # A host is asked only about the packages that the file has named before.
    absent = [package for package in wanted if package not in facts.packages]
    if not (packages or optional or absent):
        return None
    reasons = [f"it lacks {', '.join((*packages, *optional))}"] * bool(packages or optional)
    reasons += [f"it should have {', '.join(absent)}"] * bool(absent)
    return InstallPackages(
        host=host.name,
        reason="; ".join(reasons),
        packages=packages,
        optional=optional,
        wanted=wanted if absent else (),
        proxy_exports=proxy_exports(proxy_environment(spec)),
        manager=facts.package_manager,
        distribution=facts.distribution,
        architecture=facts.architecture,
    )
