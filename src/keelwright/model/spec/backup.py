"""The cluster file's section on backups."""

from pydantic import Field

from keelwright.model.spec import fields
from keelwright.model.spec.section import Section
from keelwright.model.spec.syntax.calendar import NEVER


class S3(Section):
    endpoint: fields.S3Url | None = Field(default=None, description="The server's URL. Default: AWS.")
    region: fields.S3Region = Field(default="us-east-1", description="The bucket's region.")
    access_key_id: fields.Secret = Field(repr=False, description="The id of the access key.")
    secret_access_key: fields.Secret = Field(repr=False, description="The secret of the access key.")


class Backup(Section):
    to: fields.BackupDestination | None = Field(
        default=None, description="A folder on the masters, or s3://BUCKET/PREFIX. Default: their state folder."
    )
    schedule: fields.CalendarEvent | None = Field(
        default=None, description="When the masters take one, as a systemd calendar event, or never. Default: daily."
    )
    keep: fields.BackupsKept = Field(default=7, description="How many good backups a destination keeps.")
    recipients: tuple[fields.AgeRecipient, ...] = Field(
        default=(), description="The age or SSH public keys to encrypt for."
    )
    unencrypted: fields.Switch = Field(
        default=False, description="Whether backups may go to a folder outside the state folder with no recipients."
    )
    s3: S3 | None = Field(default=None, description="How to reach an S3 destination.")

    @property
    def effective_schedule(self) -> str | None:
        """Not the field's default, so that the file of an older record is no different from the same file now."""
        return None if self.schedule == NEVER else self.schedule or "daily"
