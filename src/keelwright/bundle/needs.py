"""What a cluster takes from a bundle. The planner is asked, so that there is no second list to go stale."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import UTC, datetime

from keelwright import pki
from keelwright.bundle.index import Index, Key
from keelwright.bundle.local_addons import is_absent
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.spec.addons import Chart, addons_in
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import Snapshot, Unobserved
from keelwright.model.steps import CreateMachine, InstallPackages, Step, Upload
from keelwright.model.steps.addons import ApplyAddon
from keelwright.plan import presets, recording
from keelwright.plan.context import PlanContext
from keelwright.plan.phases.bring_up import BringUp
from keelwright.plan.phases.join import Joins
from keelwright.plan.request import Request
from keelwright.render.components.backup import backup_tools
from keelwright.render.context import RenderContext


def bootstrap_record(spec: ClusterSpec) -> Record:
    """With keys that are thrown away."""
    return recording.bootstrap_record(
        Request(presets.of_new_cluster(spec), "bundle"), pki.new_keys(datetime.now(UTC), spec.pki)
    )


def artifacts_of(record: Record) -> set[Artifact]:
    """All that a new cluster gets, and what its backups, its add-ons and its operator use."""
    needed = {*backup_tools(RenderContext(record)), Artifact("kubectl", record.spec.kubernetes.version)}
    if any(addon.chart for addon in addons_in(record.spec.addons)):
        needed.add(RenderContext(record).dependency("helm"))
    return needed.union(*_of_blank_hosts(record).values())


def charts_of(spec: ClusterSpec, *, of_presets: bool = False) -> dict[Key, Chart]:
    addons = addons_in(presets.of_new_cluster(spec).addons)
    charts = (addon.chart for addon in addons if bool(addon.preset) == of_presets)
    return {Key.of_chart(chart): chart for chart in charts if chart and chart.repository}


def keys_of_cluster(spec: ClusterSpec, index: Index) -> set[Key]:
    absent = (Key.of_local_files(addon) for addon in addons_in(spec.addons) if is_absent(addon))
    charts = charts_of(spec) | charts_of(spec, of_presets=True)
    return {*_for_some_architecture(artifacts_of(bootstrap_record(spec)), index), *charts, *absent}


def takes_anything(planned: Iterable[Step]) -> bool:
    return any(isinstance(step, Upload | InstallPackages | CreateMachine) or _chart_of(step) for step in planned)


def keys_of_plan(planned: Collection[Step], record: Record | None, index: Index) -> set[Key]:
    uncreated: dict[str, set[Artifact]] = {step.host: set() for step in planned if isinstance(step, CreateMachine)}
    keys = set()
    for step in planned:
        if isinstance(step, Upload) and step.host in uncreated:
            uncreated[step.host].add(step.artifact)
        elif isinstance(step, Upload):
            keys.add(Key.of_artifact(step.artifact, step.architecture))
        elif isinstance(step, InstallPackages) and step.packages and index.distributions:
            system = step.distribution, step.architecture
            is_known = (listing := Key.of_listing(*system)) in index.by_key
            keys |= {Key.of_package(name, *system) for name in step.packages} if is_known else {listing}
        elif chart := _chart_of(step):
            keys.add(Key.of_chart(chart))
    # The plan for a replacement ends with the new machine, and by then the old one is gone.
    if record and (replaced := [name for name, artifacts in uncreated.items() if not artifacts]):
        blank = _of_blank_hosts(record)
        uncreated |= {name: blank[name] for name in replaced if name in blank}
    return keys.union(*(_for_some_architecture(artifacts, index) for artifacts in uncreated.values()))


def _chart_of(step: Step) -> Chart | None:
    chart = step.contents.chart if isinstance(step, ApplyAddon) and step.contents else None
    return chart if chart and chart.repository else None


def _of_blank_hosts(record: Record) -> dict[str, set[Artifact]]:
    nothing = Snapshot(datetime.now(UTC), {}, dict.fromkeys(record.hosts, Unobserved("it is to be made", absent=True)))
    found = defaultdict(set)
    for step in BringUp(PlanContext(record, nothing), Joins()).steps():
        if isinstance(step, Upload):
            found[step.host].add(step.artifact)
    return found


def _for_some_architecture(artifacts: Collection[Artifact], index: Index) -> set[Key]:
    """A machine's architecture is known only once it exists."""
    choices = ({Key.of_artifact(each, arch) for each in artifacts} for arch in index.architectures or ["amd64"])
    return min(choices, key=lambda keys: len(keys - index.by_key.keys()))
