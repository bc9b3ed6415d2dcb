"""The OCI archives, read back the way a runtime reads them."""

import hashlib
import io
import json
import tarfile

import pytest

from keelwright.artifacts.formats.images import build_base_images, build_coredns_image
from keelwright.errors import KeelwrightError
from keelwright.model.catalog.artifacts import PAUSE_IMAGE, PROBE_IMAGE, coredns_image

BUSYBOX = b"\x7fELF[\0[[\0busybox\0nslookup\0sh\0sleep\0wget\0another-string\0\xff"


def read_images(path):
    """Maps each image's name to its config and its layer's entries, checking digests on the way."""
    with tarfile.open(path) as tar:
        files = {each.name: tar.extractfile(each).read() for each in tar}
        assert len(files) == len(tar.getnames()), "a blob was added twice"

    def blob(descriptor):
        content = files["blobs/" + descriptor["digest"].replace(":", "/")]
        assert descriptor["digest"] == "sha256:" + hashlib.sha256(content).hexdigest()
        assert descriptor["size"] == len(content)
        return content

    assert json.loads(files["oci-layout"]) == {"imageLayoutVersion": "1.0.0"}
    images = {}
    for descriptor in json.loads(files["index.json"])["manifests"]:
        manifest = json.loads(blob(descriptor))
        config, (layer,) = json.loads(blob(manifest["config"])), manifest["layers"]
        assert config["rootfs"]["diff_ids"] == [layer["digest"]]
        with tarfile.open(fileobj=io.BytesIO(blob(layer))) as tar:
            entries = {each.name: each for each in tar}
        images[descriptor["annotations"]["io.containerd.image.name"]] = config, entries
    return images


@pytest.fixture
def binary(tmp_path):
    (tmp_path / "program").write_bytes(BUSYBOX)
    return tmp_path / "program"


def test_base_images(binary, tmp_path):
    images = read_images(build_base_images(binary, "arm64", tmp_path))
    assert list(images) == [PAUSE_IMAGE, PROBE_IMAGE]
    assert images[PAUSE_IMAGE][0]["config"]["Entrypoint"][0] == "/bin/sh"
    probe, entries = images[PROBE_IMAGE]
    assert probe["architecture"] == "arm64"
    assert probe["config"]["Cmd"] == ["sh"]
    assert "Entrypoint" not in probe["config"]
    links = [name for name, entry in entries.items() if entry.linkname == "busybox"]
    assert links == [f"bin/{name}" for name in ("[", "[[", "nslookup", "sh", "sleep", "wget")]
    assert (entries["bin/busybox"].mode, entries["tmp"].mode) == (0o755, 0o1777)
    assert entries["etc/passwd"].size


def test_coredns_image(binary, tmp_path):
    images = read_images(build_coredns_image(binary, "1.2.3", "amd64", tmp_path))
    config, entries = images[coredns_image("1.2.3")]
    assert config["config"]["Entrypoint"] == ["/coredns"]
    assert (entries["coredns"].mode, entries["coredns"].size) == (0o755, len(BUSYBOX))


def test_equal_inputs_give_equal_bytes(binary, tmp_path):
    first = build_base_images(binary, "amd64", tmp_path).read_bytes()
    binary.touch()
    binary.chmod(0o700)
    assert build_base_images(binary, "amd64", tmp_path).read_bytes() == first


def test_a_busybox_without_applets_is_an_error(binary, tmp_path):
    binary.write_bytes(b"\x7fELF")
    with pytest.raises(KeelwrightError, match="applets"):
        build_base_images(binary, "amd64", tmp_path)
