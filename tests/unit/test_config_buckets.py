"""How the cluster file says who may use a bucket."""

import pytest

from keelwright.config import load
from keelwright.errors import ClusterFileError
from keelwright.render.components.backup_script import rclone_environment
from tests.unit.test_config_fields import ACCESS, backup


@pytest.fixture
def read(tmp_path):
    def read(s3: str):
        (tmp_path / "cluster.yaml").write_text(backup(f"s3: {{{s3}}}"))
        return load(tmp_path / "cluster.yaml").backup.s3

    return read


@pytest.mark.parametrize(
    ("s3", "field", "words"),
    [
        (f"{ACCESS}, instanceIdentity: aws", "instanceIdentity", "either"),
        ("instanceIdentity: true", "instanceIdentity", "gce"),
        (f"{ACCESS}, metadataEndpoint: 'http://127.0.0.1'", "metadataEndpoint", "without `instanceIdentity`"),
        ("instanceIdentity: aws, metadataEndpoint: 'https://127.0.0.1'", "metadataEndpoint", "no TLS"),
        ("instanceIdentity: gce, kmsKeyId: alias/a", "kmsKeyId", "Cloud Storage"),
        (f"{ACCESS}, kmsKeyId: 'a key'", "kmsKeyId", "KMS key"),
        ("accessKeyId: a, secretAccesKey: b", "secretAccesKey", "secretAccessKey"),
        ("instanceIdentiy: aws", "instanceIdentiy", "instanceIdentity"),
    ],
)
def test_a_mistake_is_reported_once(read, s3, field, words):
    with pytest.raises(ClusterFileError) as raised:
        read(s3)
    (problem,) = raised.value.problems
    assert problem.field == f"backup.s3.{field}" and words in problem.message + problem.remedy


def test_only_the_identity_lets_rclone_look_for_credentials(read):
    assert "ENV_AUTH" not in rclone_environment(read(ACCESS))
    assert "RCLONE_S3_ENV_AUTH=true" in rclone_environment(read("instanceIdentity: aws"))
    assert "RCLONE_GCS_ENV_AUTH=true" in rclone_environment(read("instanceIdentity: gce"))


def test_a_section_with_only_a_key_is_recorded_as_the_first_release_reads_it(read):
    assert read(ACCESS).model_dump().keys() == {"endpoint", "region", "accessKeyId", "secretAccessKey"}
