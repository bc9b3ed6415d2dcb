"""Keelwright as users get it: installed into an environment of its own, outside the checkout."""

import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def install(folder, requirement):
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    pip = [folder / "venv/bin/pip", "install", "--quiet", "--constraint", CHECKOUT / "constraints.txt"]
    subprocess.run([*pip, requirement], check=True, cwd=folder)
    return (folder / "venv/bin/keelwright",)


def build_wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", folder, CHECKOUT], check=True)
    (wheel,) = folder.glob("*.whl")
    return wheel
