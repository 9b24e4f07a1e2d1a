"""Bundles the console into the Python package whenever a wheel, an sdist or an editable install is built.

Deno, which comes from PyPI, fetches the npm packages in `deno.lock` and checks them against its hashes. A
bundle that was made from the same sources is kept, so an sdist, which carries one, installs without npm.
"""

import hashlib
import json
import os
import shutil
import subprocess
from importlib.metadata import files
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

CONSOLE = Path(__file__).parent
PACKAGE = CONSOLE.parent / "src" / "tidemill"
STATIC = PACKAGE / "api" / "console" / "static"
STAMP = STATIC / "sources.sha256"


class ConsoleHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        digest = _digest_of_sources()
        if STAMP.exists() and STAMP.read_text() == digest:
            return
        STAMP.unlink(missing_ok=True)
        _deno(
            "bundle", "--platform=browser", "--minify", f"--outdir={STATIC}", "src/main.tsx", "src/main.css"
        )
        shutil.copy(CONSOLE / "src" / "icon.svg", STATIC)
        (STATIC / "licenses.txt").write_bytes(_licenses())
        STAMP.write_text(digest)


def _digest_of_sources() -> str:
    sources = sorted(path for path in CONSOLE.glob("src/**/*") if path.is_file())
    sources += [CONSOLE / name for name in ("hatch_build.py", "deno.json", "deno.lock")]
    sources.append(PACKAGE / "functions" / "tidemill.d.ts")  # the editor's completions
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sources)).hexdigest()


def _licenses() -> bytes:
    """The notices that must travel with the bundled packages."""
    packages = json.loads(_deno("info", "--json", "src/main.tsx"))["npmPackages"].values()
    return b"\n\n".join(
        f"==== {package['name']} {package['version']} ====\n\n".encode() + notice.read_bytes()
        for package in packages
        for notice in sorted(Path(package["localPath"]).glob("LICENSE*"))
    )


def _deno(command: str, *arguments: str) -> bytes:
    # Trust the certificates that the system does, as the installer that fetched Deno did.
    environment = {"DENO_TLS_CA_STORE": "system,mozilla", "DENO_NO_UPDATE_CHECK": "1", **os.environ}
    # The package's own finder looks beside the interpreter, and pip keeps build tools elsewhere.
    [program] = (file.locate() for file in files("deno") or () if file.parts[-2:] == ("bin", "deno"))
    line = [program, command, "--frozen", *arguments]
    return subprocess.run(line, cwd=CONSOLE, env=environment, stdout=subprocess.PIPE, check=True).stdout
