"""The names of the programs and images that are sent to hosts."""

from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Artifact:
    """One archive, unpacked on a host into a folder of its own name and version."""

    name: str
    version: str

    def __str__(self) -> str:
        return f"the image {images_in(self)[0]}" if self.name == EXTRA_IMAGE else f"{self.name} {self.version}"


# By what `uname -m` says.
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
EXTRA_IMAGE = "extra-image"
# The images for static pods, each with the component whose program it has in `IMAGE_PROGRAMS`.
COMPONENT_IMAGES = {
    f"{component}-image": component
    for component in ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd")
}
IMAGE_PROGRAMS = "/usr/local/bin"

# What each archive holds, at its top level. `contents_of` knows the versions that hold less.
CONTENTS = {
    "kube-apiserver": ("kube-apiserver",),
    "kube-controller-manager": ("kube-controller-manager",),
    "kube-scheduler": ("kube-scheduler",),
    "kubelet": ("kubelet",),
    "kube-proxy": ("kube-proxy",),
    "kubectl": ("kubectl",),
    "etcd": ("etcd", "etcdctl", "etcdutl"),
    "containerd": ("containerd", "containerd-shim-runc-v2", "ctr"),
    "runc": ("runc",),
    "cni-plugins": ("bridge", "host-local", "loopback", "portmap"),
    "base-images": ("images.tar",),
    "coredns-image": ("images.tar",),
    "age": ("age",),
    "rclone": ("rclone",),
    "helm": ("helm",),
    EXTRA_IMAGE: ("images.tar",),
    **dict.fromkeys(COMPONENT_IMAGES, ("images.tar",)),
}

RUNTIME = ("containerd", "runc", "cni-plugins")

PAUSE_IMAGE = "keelwright.local/pause:1"
PROBE_IMAGE = "keelwright.local/probe:1"


def contents_of(artifact: Artifact) -> tuple[str, ...]:
    if artifact.name == "etcd" and artifact.version.startswith("3.4."):
        # etcdutl was split from etcdctl in 3.5.
        return "etcd", "etcdctl"
    return CONTENTS[artifact.name]


def coredns_image(version: str) -> str:
    return f"keelwright.local/coredns:{version}"


def image_of(program: Artifact) -> Artifact:
    """For a component that can run as a static pod."""
    return Artifact(f"{program.name}-image", program.version)


def extra_image(name: str) -> Artifact:
    """A version names a folder, and no image has a + in its name."""
    return Artifact(EXTRA_IMAGE, name.replace("/", "+"))


def images_in(artifact: Artifact) -> tuple[str, ...]:
    """The images in the artifact's `images.tar`, an OCI archive."""
    if artifact.name == "base-images":
        return PAUSE_IMAGE, PROBE_IMAGE
    if artifact.name == EXTRA_IMAGE:
        return (artifact.version.replace("+", "/"),)
    if component := COMPONENT_IMAGES.get(artifact.name):
        return (f"keelwright.local/{component}:{artifact.version}",)
    return (coredns_image(artifact.version),) if artifact.name == "coredns-image" else ()
