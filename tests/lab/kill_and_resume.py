"""`kill_and_resume.py MOMENT... -- COMMAND...`: SIGKILL the command at each moment of its progress, then let it end.

Every run starts from an empty home folder.
"""

import os
import subprocess
import sys
import tempfile


def run(command, moment):
    with tempfile.TemporaryDirectory() as home:
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env={**os.environ, "HOME": home})
        for line in process.stderr:
            sys.stderr.write(line)
            if moment and line.startswith("[") and moment in line:
                process.kill()
                break
        return process.wait()


if __name__ == "__main__":
    split = sys.argv.index("--")
    moments, command = sys.argv[1:split], sys.argv[split + 1 :]
    for moment in moments:
        if run(command, moment) != -9:
            sys.exit(f"The command ended before {moment!r}.")
    sys.exit(run(command, None))
