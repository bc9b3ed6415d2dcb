"""The cluster file of a first-time user."""

import re

from tests.upstream import target

# The newest that conda-forge has, for a folder that has none.
PACKAGED_KUBERNETES = "1.34.3"


def write_first_file(lab, subnet):
    """What `init` writes, with the addresses moved into `subnet`, such as 10.1.2, where `lab up` puts its hosts."""
    lab.file.unlink(missing_ok=True)
    lab.run("init", "--name", lab.name)
    text = lab.file.read_text().replace("192.0.2.21", f"{subnet}.31").replace("192.0.2.", f"{subnet}.")
    if target.folder():
        text, count = re.subn(r"(?m)^(  version:) \S+", rf"\1 {PACKAGED_KUBERNETES}", text)
        assert count == 1
    lab.file.write_text(text)
