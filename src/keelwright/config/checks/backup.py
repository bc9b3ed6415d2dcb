"""Rules that span the fields of `backup`."""

from collections.abc import Iterator
from zoneinfo import available_timezones

from keelwright.config.checks.components import RESERVED_FOLDERS
from keelwright.config.draft import Draft, Mistake
from keelwright.model.spec import backup as syntax
from keelwright.model.spec.syntax import calendar
from keelwright.model.spec.syntax.scalars import FieldError
from keelwright.model.state.backups import DEFAULT_FOLDER, is_in_state_folder


def check(file: Draft) -> Iterator[Mistake]:
    backup = file["backup"]
    if destination := backup["to"].read(syntax.destination):
        yield from _s3(backup) if destination.startswith(syntax.S3_SCHEME) else _folder(backup["to"], destination)
    if (event := backup["schedule"].read(calendar.schedule)) and event != calendar.NEVER:
        try:
            zone = calendar.parse(event)[1]
        except FieldError as error:
            yield backup["schedule"].mistake(error.message, error.remedy)
        else:
            if zone and zone.upper() != "UTC" and zone not in available_timezones():
                yield backup["schedule"].mistake("The last word is not a known time zone.", calendar.REMEDY)


def _s3(backup: Draft) -> Iterator[Mistake]:
    if backup["recipients"].absent or backup["recipients"].written == []:
        yield backup["recipients"].mistake(
            "A backup contains every key of the cluster, so a backup to S3 must be encrypted.",
            "List an SSH public key under `recipients`, or the public half of one from `age-keygen -o KEYFILE`.",
        )
    if backup["s3"].absent:
        yield backup["s3"].mistake(
            "An S3 destination needs an access key.", "Add `s3`, with `accessKeyId` and `secretAccessKey`."
        )


def _folder(field: Draft, path: str) -> Iterator[Mistake]:
    if is_in_state_folder(path):
        return
    for folder, reason in RESERVED_FOLDERS.items():
        if f"{path}/".startswith(f"{folder}/"):
            yield field.mistake(
                f"Backups cannot go in {folder}, which {reason}.",
                f"Use a folder such as /var/backups/keelwright, or {DEFAULT_FOLDER} on the state disk.",
            )
