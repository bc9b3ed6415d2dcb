"""The control plane with the flags and files that Keelwright renders, as plain processes on loopback."""

import asyncio
import os
import re
import ssl
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from keelwright import pki
from keelwright.artifacts import ArtifactCache, default_cache_folder
from keelwright.model import paths, ports
from keelwright.model.certificates import Leaf, ca_path
from keelwright.model.state.record import Trust
from keelwright.render.context import RenderContext
from keelwright.render.hosts import components
from tests.contract.ports import free_port
from tests.unit import samples

LOOPBACK = "127.0.0.1"
API_PORT = 6443
HOST = {"name": "cp1", "address": LOOPBACK, "roles": ["control-plane", "etcd"]}
ADMIN = Leaf("admin", Trust.KUBERNETES, "admin", ("system:masters",))

_FOLDERS = re.compile("|".join((paths.STATE, paths.CONFIG, paths.AUDIT_LOGS)))
_BALANCED = {ports.API_BALANCER: API_PORT, ports.ETCD_BALANCER: ports.ETCD_CLIENT}


def rendered(name, **sections):
    """The component as a lone control-plane node gets it from a cluster file with these sections."""
    render_context = RenderContext(samples.record(hosts=[HOST], **sections))
    # The control-plane node's own components come first, and none of them depends on facts about the host.
    return next(each for each in components(render_context, render_context.spec.hosts[0], None) if each.name == name)


class BareControlPlane:
    """Moves the host's paths below `folder` and its ports to free ones, and leaves the balancers out."""

    def __init__(self, folder):
        self._folder = folder
        usual = [API_PORT, *(port for port in ports.OWNERS if port not in _BALANCED)]
        self.ports = {port: free_port() for port in usual}
        self.ports |= {balancer: self.ports[server] for balancer, server in _BALANCED.items()}
        Path(self.moved(paths.AUDIT_LOGS)).mkdir(parents=True)

    def moved(self, text):
        # etcd lists its own address and the loopback address, which are one here.
        text = re.sub(r"(https://[\d.:]+),\1", r"\1", text)
        text = re.sub(rf"(?<={LOOPBACK}:)\d+", lambda port: str(self.ports.get(int(port[0]), port[0])), text)
        return _FOLDERS.sub(lambda folder: f"{self._folder}{folder[0]}", text)

    @contextmanager
    def running(self, component, *more_flags, start=()):
        """Yields once it is ready. A later flag wins over an earlier one. `start` goes before the program."""
        for file in component.files:
            self.write(file.path, self.moved(file.content))
        for leaf in component.leaves:
            self.write_leaf(leaf)
        argv = [*start, self._program(component), *map(self.moved, (*component.command[1:], *more_flags))]
        env = {"PATH": os.defpath} | {name: self.moved(value) for name, value in component.settings.env.items()}
        with self.log_of(component).open("w") as log:
            process = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self._folder, env=env
            )
        try:
            while not self.passes(component.readiness):
                assert process.poll() is None, self.log_of(component).read_text()[-2000:]
                time.sleep(0.2)
            yield process
        finally:
            process.kill()
            process.wait()

    def log_of(self, component):
        return self._folder / f"{component.name}.log"

    def passes(self, probe):
        """Without credentials, as on a host."""
        trust = ssl.create_default_context(cafile=self.moved(probe.ca)) if probe.ca else False
        with suppress(httpx2.TransportError):
            return httpx2.get(self.moved(probe.url), verify=trust, trust_env=False).is_success
        return False

    def client(self, port=API_PORT, leaf=ADMIN):
        self.write_leaf(leaf)
        context = ssl.create_default_context(cafile=self.moved(ca_path(leaf.trust)))
        context.load_cert_chain(self.moved(leaf.certificate_path), self.moved(leaf.key_path))
        url = f"https://{LOOPBACK}:{self.ports[port]}"
        return httpx2.Client(base_url=url, verify=context, trust_env=False, timeout=30)

    def _program(self, component):
        (artifact,) = component.artifacts
        folder = self._folder / "programs" / artifact.version
        if not (folder / artifact.name).exists():
            asyncio.run(ArtifactCache(default_cache_folder()).unpack(artifact, folder))
        return folder / artifact.name

    def write_leaf(self, leaf):
        pair = pki.derive(leaf, samples.keys(), "host")
        self.write(leaf.certificate_path, pair.public)
        self.write(leaf.key_path, pair.public * leaf.combined + pair.private)

    def write(self, path, text):
        target = Path(self.moved(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        # Components share files, and one that is starting must not find them half written.
        draft = target.with_suffix(".new")
        draft.write_text(text)
        draft.replace(target)
