"""Build highly available Kubernetes clusters over SSH, and change them while they run."""

from importlib import import_module
from typing import TYPE_CHECKING

from keelwright.errors import (
    ClusterFileError,
    Code,
    InputError,
    KeelwrightError,
    PausedError,
    Problem,
    RefusedError,
    UnreachableError,
)

if TYPE_CHECKING:
    from keelwright.clients.etcd.client import EtcdClient
    from keelwright.clients.ssh import AskPassword
    from keelwright.cluster.backups import Backups
    from keelwright.cluster.diagnosis.archive import Diagnosis, Gap
    from keelwright.cluster.facade import Cluster
    from keelwright.drill.rehearsal.results import (
        CopiedHost,
        KeptCopy,
        ObjectChange,
        Rehearsal,
        RehearsedBackup,
        RehearsedChange,
        RemovedApiUse,
        SetAside,
        TimedPhase,
        Unloadable,
    )
    from keelwright.drill.rehearsal.run import rehearse
    from keelwright.engine.interfaces import Confirm
    from keelwright.model.field_changes import FieldChange
    from keelwright.model.reports.backup_diff import BackupDiff, ObjectDifference
    from keelwright.model.reports.commands import ExecReport, HostResult, OnOutput
    from keelwright.model.reports.effects import StepEffect, Verb
    from keelwright.model.reports.events import Emit, Ended, Event, Note, Phase, Started, Waiting
    from keelwright.model.reports.history import FileVersion, History, IssuedKubeconfig, PastRun, RevertedChange
    from keelwright.model.reports.patches import PackageChange, PatchedHost, PatchOutcome
    from keelwright.model.reports.plans import (
        AddonRemoval,
        Eviction,
        FileChange,
        PlanReport,
        PointOfNoReturn,
        Repair,
        StepReport,
        Turn,
        UnreachableHost,
    )
    from keelwright.model.reports.repairs import Hold, ReconcileReport, RepairAction
    from keelwright.model.reports.results import Audit, Check, Outcome, StrayFile, Verdict
    from keelwright.model.reports.status import (
        Alternative,
        BackupStatus,
        Cause,
        CertificateStatus,
        EndpointStatus,
        EtcdStatus,
        Finding,
        HostStatus,
        Leaders,
        MaintenanceStatus,
        MemberReport,
        OperationStatus,
        SpareStatus,
        Status,
        Tolerance,
    )
    from keelwright.model.state.backups import BackupList, CreatedBackup, ListedBackup, VerifiedBackup
    from keelwright.model.state.host_operations import RebootPolicy
    from keelwright.plan.request import Rotated

__all__ = [
    "AddonRemoval",
    "Alternative",
    "AskPassword",
    "Audit",
    "BackupDiff",
    "BackupList",
    "BackupStatus",
    "Backups",
    "Cause",
    "CertificateStatus",
    "Check",
    "Cluster",
    "ClusterFileError",
    "Code",
    "Confirm",
    "CopiedHost",
    "CreatedBackup",
    "Diagnosis",
    "Emit",
    "Ended",
    "EndpointStatus",
    "EtcdClient",
    "EtcdStatus",
    "Event",
    "Eviction",
    "ExecReport",
    "FieldChange",
    "FileChange",
    "FileVersion",
    "Finding",
    "Gap",
    "History",
    "Hold",
    "HostResult",
    "HostStatus",
    "InputError",
    "IssuedKubeconfig",
    "KeelwrightError",
    "KeptCopy",
    "Leaders",
    "ListedBackup",
    "MaintenanceStatus",
    "MemberReport",
    "Note",
    "ObjectChange",
    "ObjectDifference",
    "OnOutput",
    "OperationStatus",
    "Outcome",
    "PackageChange",
    "PastRun",
    "PatchOutcome",
    "PatchedHost",
    "PausedError",
    "Phase",
    "PlanReport",
    "PointOfNoReturn",
    "Problem",
    "RebootPolicy",
    "ReconcileReport",
    "RefusedError",
    "Rehearsal",
    "RehearsedBackup",
    "RehearsedChange",
    "RemovedApiUse",
    "Repair",
    "RepairAction",
    "RevertedChange",
    "Rotated",
    "SetAside",
    "SpareStatus",
    "Started",
    "Status",
    "StepEffect",
    "StepReport",
    "StrayFile",
    "TimedPhase",
    "Tolerance",
    "Turn",
    "Unloadable",
    "UnreachableError",
    "UnreachableHost",
    "Verb",
    "Verdict",
    "VerifiedBackup",
    "Waiting",
    "rehearse",
]

# Where the other names are, with those that import quickly first.
_MODULES = (
    "model.reports.status",
    "model.reports.backup_diff",
    "model.reports.commands",
    "model.reports.effects",
    "model.reports.events",
    "model.reports.history",
    "model.reports.patches",
    "model.reports.plans",
    "model.reports.repairs",
    "model.reports.results",
    "model.field_changes",
    "model.state.backups",
    "model.state.host_operations",
    "clients.etcd.client",
    "clients.ssh",
    "cluster.backups",
    "cluster.diagnosis.archive",
    "cluster.facade",
    "engine.interfaces",
    "plan.request",
    "drill.rehearsal.results",
    "drill.rehearsal.run",
)


def __getattr__(name: str) -> object:
    """`Cluster` brings SSH and X.509 with it, and the results take time to define. `--help` waits for neither."""
    for module in _MODULES if name in __all__ else ():
        if found := vars(import_module(f"keelwright.{module}")).get(name):
            return found
    raise AttributeError(f"module 'keelwright' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
