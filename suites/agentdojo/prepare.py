"""Installs AgentDojo and writes its cases, both into folders that git ignores."""

import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
VENV = HERE / ".venv"
PYTHON = VENV / "bin" / "python"


def make(folder: Path, sources: list[str], *commands: list[str | Path]) -> None:
    """Rebuilds a folder, unless it was finished from the same sources."""
    digest = hashlib.sha256(b"".join((HERE / name).read_bytes() for name in sources)).hexdigest()
    stamp = folder / "stamp"
    if stamp.exists() and stamp.read_text() == digest:
        return
    print(f"making {folder}", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    for command in commands:
        subprocess.run(command, cwd=HERE, stdout=sys.stderr, check=True)
    stamp.write_text(digest)


def prepare(environment: str) -> Path:
    """Returns the folder of the environment's cases."""
    make(
        VENV,
        ["requirements.txt"],
        [sys.executable, "-m", "venv", VENV],
        [PYTHON, "-m", "pip", "install", "--quiet", "--requirement", "requirements.txt"],
    )
    cases = HERE / "cases" / environment
    sources = ["requirements.txt", "bridge.py", "generate.py", "split.py"]
    make(cases, sources, [PYTHON, "generate.py", environment, cases])
    return cases
