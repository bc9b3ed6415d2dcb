"""What a host of kubeadm's needs, as compressed archives in the form that Keelwright's own have."""

import asyncio
import os
import tarfile
from dataclasses import dataclass
from pathlib import Path

from keelwright.artifacts import ArtifactCache, default_cache_folder
from keelwright.artifacts.formats.archive import pack, zstd
from keelwright.artifacts.formats.oci import Image, write_archive
from keelwright.artifacts.formats.tar import TarWriter
from keelwright.artifacts.scratch import ScratchFolders
from keelwright.artifacts.sources.conda import CondaForge
from keelwright.files import open_atomically
from keelwright.model.catalog.artifacts import PAUSE_IMAGE, RUNTIME, Artifact, extra_image, image_of, images_in, revised
from keelwright.model.catalog.version_rules import dependencies
from keelwright.providers.lab.image import ensure_image

REPOSITORY, ETCD = "kubeadm.test", Artifact("etcd", "3.5.16")
# It ends at once, as the real pause does in the Job with which `kubeadm upgrade` checks the cluster.
BRIEF_IMAGE = f"{REPOSITORY}/true:1"
# The tags of pause and CoreDNS in `kubeadm config images list`.
TAGS = {"1.33.4": ("3.10", "v1.12.0"), "1.34.3": ("3.10.1", "v1.12.1")}
_OF_KUBERNETES = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
_FOR_THE_PROXY = (
    "ld-linux* libc.so* libm.so* libxtables* libmnl* libnftnl* libnetfilter_conntrack* libnfnetlink* xtables"
)


@dataclass(frozen=True)
class Cargo:
    binaries: list[Path]
    images: list[Path]
    # By the name that kubeadm asks for, the name that the image has.
    names: dict[str, str]


class Release:
    def __init__(self, version):
        self.version, self._cache = version, ArtifactCache(default_cache_folder())
        self._folder = default_cache_folder() / "test-programs" / f"kubeadm-{version}"
        self._kubeadm, self._proxy = self._folder / "kubeadm.tar.zst", self._folder / "kube-proxy.tar.zst"
        self.kubectl = self._folder / "kubectl"
        self._archives = asyncio.run(self._gather())
        self.etcd_programs = self._archives["etcd"]

    def cargo(self, is_control_plane, is_upgrade=False):
        """An upgrade leaves the runtime and etcd as they are."""
        pause, dns = TAGS[self.version]
        binaries, images = ["kubelet"], ["coredns-image"]
        names = {f"coredns:{dns}": images_in(self._companion("coredns-image"))[0]}
        names[f"pause:{pause}"] = BRIEF_IMAGE if is_upgrade else PAUSE_IMAGE
        components = {f"{name}:v{self.version}": Artifact(name, self.version) for name in _OF_KUBERNETES}
        if is_upgrade:
            # There is one build of CoreDNS, which the host has.
            images.clear()
        else:
            binaries += RUNTIME
            images.append("base-images")
            components[f"etcd:{ETCD.version}-0"] = ETCD
        for name, binary in components.items() if is_control_plane else ():
            images.append(image_of(binary).name)
            names[name] = images_in(image_of(binary))[0]
        return Cargo(
            [self._kubeadm, *(self._archives[name] for name in binaries)],
            [self._proxy, *(self._archives[name] for name in images)],
            {f"{REPOSITORY}/{name}": ours for name, ours in names.items()},
        )

    def _companion(self, name):
        return revised(Artifact(name, dependencies(self.version, "packages")[name]))

    async def _gather(self):
        wanted = [self._companion(name) for name in (*RUNTIME, "base-images", "coredns-image")]
        wanted += [Artifact("kubelet", self.version), ETCD, image_of(ETCD)]
        wanted += [image_of(Artifact(name, self.version)) for name in _OF_KUBERNETES]
        archives = await asyncio.gather(*map(self._cache.get, wanted))
        async with ScratchFolders(default_cache_folder()).exclusive(self._folder.name, lambda: None) as scratch:
            if not self.kubectl.exists():
                await self._cache.unpack(Artifact("kubectl", self.version), self._folder)
            if not self._kubeadm.exists():
                binaries = await CondaForge("amd64", scratch).install(["kubernetes-node"], self.version)
                with (
                    open_atomically(self._kubeadm, 0o644) as out,
                    zstd.ZstdFile(out, "w") as packed,
                    TarWriter(packed) as tar,
                ):
                    tar.add_file("kubeadm", binaries / "kubeadm", 0o755)
            if not self._proxy.exists():
                await self._cache.unpack(Artifact("kube-proxy", self.version), scratch)
                self._pack_the_proxy(scratch)
        return {archive.artifact.name: archive.path for archive in archives}

    def _pack_the_proxy(self, folder):
        """With the iptables of the lab's own image."""
        system, layer = ensure_image(default_cache_folder(), lambda _: None), folder / "layer.tar"
        paths = [path for pattern in _FOR_THE_PROXY.split() for path in system.glob(f"usr/lib/*-linux-gnu/{pattern}")]
        paths += [system / name for name in ("lib", "lib64", "usr/lib64", "usr/bin/true")]
        paths += [system / "usr/sbin" / name for name in ("xtables-nft-multi", "conntrack")]
        with tarfile.open(layer, "w") as tar:
            tar.add(folder / "kube-proxy", "usr/local/bin/kube-proxy")
            for path in filter(os.path.lexists, paths):
                tar.add(path, path.relative_to(system))
            for name in (f"ip{six}tables{verb}" for six in ("", "6") for verb in ("", "-save", "-restore")):
                link = tarfile.TarInfo(f"usr/sbin/{name}")
                link.type, link.linkname = tarfile.SYMTYPE, "xtables-nft-multi"
                tar.addfile(link)
        proxy = Image(f"{REPOSITORY}/kube-proxy:v{self.version}", layer)
        write_archive([proxy, Image(BRIEF_IMAGE, layer, ("/usr/bin/true",))], "amd64", folder / "images.tar")
        pack(extra_image(proxy.name), {"images.tar": folder / "images.tar"}, self._proxy)
