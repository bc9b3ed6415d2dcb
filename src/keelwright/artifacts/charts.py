"""Charts from repositories and registries: pulled by helm on the workstation, once."""

import base64
import hashlib
import json
import platform
import sys
import tempfile
from pathlib import Path

from keelwright.artifacts.cache import ArtifactCache, unusable_cache
from keelwright.artifacts.scratch import ScratchFolders
from keelwright.artifacts.sources.package_clients import ProgramError, find_binary, run
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.catalog.presets import chart_artifact
from keelwright.model.spec.addons import OCI_SCHEME, Chart
from keelwright.model.state.addons import HELM

# Helm looks for Docker Hub's login under the address that `docker login` has always used.
_LOGIN_KEYS = dict.fromkeys(("docker.io", "registry-1.docker.io"), "https://index.docker.io/v1/")


async def fetch_chart(cache: ArtifactCache, folder: Path, chart: Chart, helm: Artifact = HELM) -> bytes:
    """Return the chart's archive. `folder` is the cache's folder."""
    key = hashlib.sha256(str(chart).encode()).hexdigest()[:32]
    kept = folder / "charts" / f"{key}.tgz"
    try:
        if not kept.exists():
            async with ScratchFolders(folder).exclusive(key, lambda: None) as scratch:
                if not kept.exists():
                    pulled = await _pull(await _helm(cache, helm, scratch), chart, scratch)
                    kept.parent.mkdir(mode=0o700, exist_ok=True)
                    pulled.replace(kept)
        return kept.read_bytes()
    except ProgramError as error:
        remedy = "Check its repository, name, version and login, and that the workstation reaches it."
        raise ProgramError(f"Cannot fetch the chart {chart}: {error.message}", remedy) from None
    except OSError as error:
        raise unusable_cache(folder, f"the chart {chart}", error) from error


async def fetch_preset_chart(cache: ArtifactCache, chart: Chart) -> bytes:
    """Downloaded as a release's file is: through `artifacts.mirror`, and checked against its known digest."""
    artifact = chart_artifact(str(chart.name), str(chart.version))
    with tempfile.TemporaryDirectory() as folder:
        await cache.unpack(artifact, Path(folder))
        return Path(folder, artifact.name).read_bytes()


async def _helm(cache: ArtifactCache, helm: Artifact, scratch: Path) -> Path:
    if sys.platform == "linux":
        await cache.unpack(helm, scratch / "bin", "arm64" if platform.machine() == "aarch64" else "amd64")
        return scratch / "bin/helm"
    return Path(find_binary(["helm"], "Fetching a chart on this system", "Install Helm, and run again."))


async def _pull(helm: Path, chart: Chart, scratch: Path) -> Path:
    """Credentials reach helm through its configuration files, since any user can read a process's arguments."""
    assert chart.repository
    pulled, ca = scratch / "pulled", scratch / "ca.crt"
    pulled.mkdir()
    ca.write_text(chart.ca or "")
    env = {"HELM_REPOSITORY_CONFIG": str(scratch / "repositories.yaml"), "HELM_CACHE_HOME": str(scratch / "cache")}
    env["HELM_REPOSITORY_CACHE"] = str(scratch / "cache/repository")
    if chart.repository.startswith(OCI_SCHEME):
        words = [f"{chart.repository}/{chart.name}", *([f"--ca-file={ca}"] if chart.ca else [])]
        if chart.username:
            login = {"auth": base64.b64encode(f"{chart.username}:{chart.password}".encode()).decode()}
            env["HELM_REGISTRY_CONFIG"] = str(scratch / "registry.json")
            server = chart.repository.split("/")[2]
            (scratch / "registry.json").write_text(json.dumps({"auths": {_LOGIN_KEYS.get(server, server): login}}))
    else:
        words = [f"source/{chart.name}"]
        source = {"name": "source", "url": chart.repository, "username": chart.username, "password": chart.password}
        source["caFile"] = str(ca) if chart.ca else None
        (scratch / "repositories.yaml").write_text(json.dumps({"repositories": [source]}))
        # `repo update` prints the cause of a failure on its standard output.
        output = await run("/bin/sh", "-c", '"$0" repo update 2>&1 || true', helm, scratch=scratch, env=env)
        if not (scratch / "cache/repository/source-index.yaml").exists():
            raise ProgramError(" ".join(line.strip() for line in output.splitlines()[1:3]))
    await run(helm, "pull", *words, f"--version={chart.version}", f"--destination={pulled}", scratch=scratch, env=env)
    return next(pulled.iterdir())
