"""The configuration with which Prometheus scrapes a cluster, and its alert rules."""

from collections import defaultdict
from importlib.resources import files

from keelwright.model.state.kube import KubeObject
from keelwright.render.components import metrics
from keelwright.render.context import RenderContext
from keelwright.render.hosts import component_names

CA_FILE, CERT_FILE, KEY_FILE, RULES_FILE = "ca.crt", "client.crt", "client.key", "rules.yaml"


def alert_rules() -> str:
    return files(__package__).joinpath("alerts.yaml").read_text(encoding="utf-8")


def configuration(context: RenderContext) -> KubeObject:
    """Prometheus resolves the relative paths in it against the folder of its configuration file."""
    spec = context.spec
    jobs: dict[str, list[KubeObject]] = defaultdict(list)
    for host in spec.sorted_hosts:
        for source in metrics.sources(context, host, component_names(context, host)):
            # Auxiliary members are members like the others.
            job, _, auxiliary = source.partition("-aux")
            instance = f"{host.name}_aux{auxiliary}" if auxiliary else host.name
            labels = {"cluster": spec.name, "instance": instance, "__metrics_path__": f"/metrics/{source}"}
            jobs[job].append({"targets": [f"{host.address}:{spec.monitoring.port}"], "labels": labels})
    return {
        "rule_files": [RULES_FILE],
        "scrape_configs": [
            {
                "job_name": f"keelwright-{job}",
                "scheme": "https",
                "tls_config": {"ca_file": CA_FILE, "cert_file": CERT_FILE, "key_file": KEY_FILE},
                "static_configs": targets,
            }
            for job, targets in sorted(jobs.items())
        ],
    }
