"""What it takes to install and start: a wheel of every library on every platform, and no home folder."""

import tomllib
from itertools import product
from pathlib import Path
from urllib.parse import unquote

from handlers import Project
from packaging import tags
from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename
from servers import USER, ServerProcess

ROOT = Path(__file__).parents[2]
GLIBC, MACOS = 28, (15, 0)
PLATFORMS = {
    **{
        f"Linux {cpu}": [f"manylinux_2_{minor}_{cpu}" for minor in range(5, GLIBC + 1)]
        for cpu in ("x86_64", "aarch64")
    },
    **{f"macOS {cpu}": list(tags.mac_platforms(MACOS, cpu)) for cpu in ("x86_64", "arm64")},
}


def wheel_tags_of_libraries():
    """For all that the package needs, directly or not."""
    locked = tomllib.loads((ROOT / "uv.lock").read_text())["package"]
    found, needed = {}, [{"name": "tidemill"}]
    for need in needed:
        for package in (package for package in locked if package["name"] == need["name"]):
            extras = [package["optional-dependencies"][extra] for extra in need.get("extra", [])]
            more = [it for group in [package.get("dependencies", []), *extras] for it in group]
            needed += [it for it in more if it not in needed and "win32" not in it.get("marker", "")]
            for wheel in package.get("wheels", []):
                name = unquote(wheel["url"].rpartition("/")[2])
                found.setdefault(package["name"], set()).update(parse_wheel_filename(name)[3])
    return {need["name"]: found.get(need["name"], set()) for need in needed[1:]}


def test_every_library_has_a_wheel_for_every_python_and_platform_that_is_claimed():
    claimed = SpecifierSet(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"])
    pythons = [(3, minor) for minor in range(30) if f"3.{minor}" in claimed]
    libraries, missing = wheel_tags_of_libraries(), []
    assert {"pyicu-wheels", "psycopg-binary", "numpy"} <= libraries.keys()
    for python, (platform, names) in product(pythons, PLATFORMS.items()):
        usable = {
            *tags.cpython_tags(python, [f"cp3{python[1]}"], names),
            *tags.compatible_tags(python, None, names),
        }
        missing += [(name, python, platform) for name, wheels in libraries.items() if not wheels & usable]
    assert missing == []


def test_a_server_runs_without_a_writable_home_folder(tmp_path):
    home = tmp_path / "home"
    home.touch()  # not even the superuser can make a folder in a file
    folders = {"HOME": str(home), "XDG_STATE_HOME": "", "XDG_CACHE_HOME": ""}
    with ServerProcess(tmp_path, env=folders) as server:
        project = Project(server.client, "homeless")
        project.deploy("function OnUpdate(doc, meta) { dst[meta.id] = doc; }")
        project.put("src/k", {"n": 1})
        project.expect("dst/k", {"n": 1})
        listed = server.run("--url", server.url, "--user", USER, "user", "list")
        assert USER in listed.stdout, listed.stderr
    assert "Local commands will need a password" in server.log.read_text()
