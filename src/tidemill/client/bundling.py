"""Bundling a handler that is a module, with all that it imports, into the one file that a server stores.

Inline SQL++ is not JavaScript, so the bundler works on rewritten copies of the user's files. A bundle holds
no path of this machine: the same files and lock give the same bytes anywhere.
"""

import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import deno
import msgspec

from tidemill.client.errors import ClientError
from tidemill.client.files import BUNDLE_HEADER, LOCK_FILE, excerpt, project_folder, read_text
from tidemill.client.locks import Lock, package_name
from tidemill.functions.inline import Rewritten, rewrite
from tidemill.functions.lexer import line_and_column
from tidemill.functions.source_map import SourceMap
from tidemill.functions.structure import SyntaxTree
from tidemill.workers import ScriptError

_SCRIPTS = (".js", ".mjs", ".ts", ".mts")
_PACKAGE_FOLDER = re.compile(
    r'(?:\.\./)++[^"\n]*?npm/[^"\n]*?/((?:@[\w.-]+/)?[\w.-]+)/(\d+\.\d+\.\d+[\w.+-]*)/'
)

# Each handler's last bundle and what it was made of, since `tidemill dev` and tests ask again and again.
_latest: dict[Path, tuple[object, str]] = {}


@dataclass
class Sources:
    """A handler's file and those of the user's own that it imports, by absolute path."""

    entry: Path
    files: dict[Path, Rewritten]
    needs_bundling: bool = False
    packages: set[str] = field(default_factory=set)  # the names of those that the files import


def read_sources(file: Path, seen: set[Path] | None = None) -> Sources:
    """Every path that is looked at goes into `seen`, even if it is missing or wrong."""
    sources = Sources(Path(os.path.normpath(file.absolute())), {})
    pending = [sources.entry]
    while pending:
        if (path := pending.pop()) in sources.files:
            continue
        if seen is not None:
            seen.add(path)
        text, typescript = read_text(path), path.suffix.lower().endswith("ts")
        if path.suffix.lower() == ".json":
            sources.files[path] = Rewritten(text, text)
            continue
        try:
            sources.files[path] = rewrite(text)
            tree = SyntaxTree(sources.files[path].source, typescript=typescript)
            pending += _imported_files(path, tree, seen)
        except ScriptError as error:
            raise _pointing_at(path, text, error) from None
        imported = [tree.text(node)[1:-1] for node in tree.imports()]
        sources.packages.update(package_name(name) for name in imported if name.startswith("npm:"))
        # The server only blanks types out, which does not do for an enum, say.
        sources.needs_bundling |= bool(imported) or (typescript and tree.is_module)
    return sources


def _imported_files(path: Path, tree: SyntaxTree, seen: set[Path] | None) -> list[Path]:
    if not tree.is_module:
        return []
    for keyword in tree.tokens(r"\bimport\b(?=\s*\()"):
        if keyword.type == "import":
            raise tree.error(keyword, "import() is not supported: import the file at the top")
    for keyword in tree.tokens(r"\bimport\b(?=\s*\.\s*meta\b)"):
        if keyword.type == "import":
            raise tree.error(keyword, "import.meta is not supported: a deployed handler has no files")
    found = []
    for node in tree.imports():
        name = tree.text(node)[1:-1]
        if name.startswith("npm:"):
            continue
        if not name.startswith(("./", "../")):
            advice = 'Import a file as "./NAME.ts", or a package as "npm:NAME@VERSION"'
            raise tree.error(node, f"{name} cannot be imported. {advice}")
        found.append(Path(os.path.normpath(path.parent / name)))
        if seen is not None:
            seen.add(found[-1])
        if found[-1].suffix.lower() not in (*_SCRIPTS, ".json"):
            raise tree.error(node, f"{name} must end in .js, .ts or .json, as the file's name does")
        if not found[-1].is_file():
            raise tree.error(node, f"There is no file {name}")
    return found


def bundle(sources: Sources, *, locked: bool = False) -> str:
    """The versions of packages are those in the lock file, which gains any new ones unless it is `locked`."""
    root = project_folder(sources.entry.parent) or sources.entry.parent
    inputs, code = _latest.get(sources.entry, (None, ""))
    if inputs != _inputs(sources, root):
        code = _bundle(sources, root, locked)
        _latest[sources.entry] = _inputs(sources, root), code  # with the lock as it has become
    return code


def _inputs(sources: Sources, root: Path) -> object:
    lock = read_text(root / LOCK_FILE) if (root / LOCK_FILE).is_file() else None
    return root, lock, {path: rewritten.original for path, rewritten in sources.files.items()}


def _bundle(sources: Sources, root: Path, locked: bool) -> str:
    with tempfile.TemporaryDirectory(prefix="tidemill-") as scratch:
        copies, output = Path(scratch).resolve() / "files", Path(scratch).resolve() / "bundle.js"
        for path, rewritten in sources.files.items():
            _copy_of(path, copies).parent.mkdir(parents=True, exist_ok=True)
            _copy_of(path, copies).write_text(rewritten.source, "utf-8")
        if (root / ".npmrc").is_file():
            shutil.copy(root / ".npmrc", _copy_of(root, copies))
        command = [
            *(deno.find_deno_bin(), "bundle", "--quiet", "--no-config", "--no-remote", "--platform=browser"),
            *(f"--lock={root / LOCK_FILE}", f"--frozen={str(locked).lower()}", "--sourcemap=external"),
            *(f"--output={output}", str(_copy_of(sources.entry, copies))),
        ]
        # The system's certificates are trusted too, as they were by the installer that fetched Deno.
        variables = {"DENO_TLS_CA_STORE": "system,mozilla", **os.environ, "NO_COLOR": "1"}
        variables |= {"DENO_NO_UPDATE_CHECK": "1", "DENO_NO_PACKAGE_JSON": "1"}
        folder = _copy_of(root, copies)
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        if done.returncode:
            raise _refusal(sources, done.stderr, copies)
        code = output.read_text("utf-8")
        source_map = msgspec.json.decode(output.with_suffix(".js.map").read_bytes(), type=SourceMap)
    own = {os.path.relpath(path, root): rewritten.original for path, rewritten in sources.files.items()}
    paths = [os.path.relpath(output.parent / unquote(source), folder) for source in source_map.sources]
    names = [path if path in own else _named_by_package(path) for path in paths]
    code = _named_by_package(code)
    _refuse_leftover_imports(sources.entry, code)
    names += sorted(own.keys() - set(names))  # nothing of them was used, but `tidemill pull` needs them
    source_map.sources, source_map.sources_content = names, [own.get(name) for name in names]
    source_map.ignore_list = [number for number, name in enumerate(names) if name not in own]
    source_map.file, source_map.mappings = os.path.relpath(sources.entry, root), f";{source_map.mappings}"
    if sources.packages and (root / LOCK_FILE).is_file():  # an import of types alone makes none
        source_map.lock = Lock.parse(read_text(root / LOCK_FILE)).only(sources.packages)
    return BUNDLE_HEADER + (code.rstrip() or "export {};") + source_map.as_comment()


def _named_by_package(text: str) -> str:
    """With npm:NAME@VERSION in place of each path into Deno's cache."""
    return _PACKAGE_FOLDER.sub(r"npm:\1@\2/", text)


def _copy_of(path: Path, copies: Path) -> Path:
    return copies / path.relative_to(path.anchor)


def _refuse_leftover_imports(entry: Path, code: str) -> None:
    tree = SyntaxTree(code)
    if imports := tree.imports():
        name = tree.text(imports[0])
        raise ClientError(f"{entry.name} uses a package that needs {name}, which handlers do not have")


def _refusal(sources: Sources, report: str, copies: Path) -> ClientError:
    report = re.sub(r"file://\S+", lambda url: unquote(url[0]), report)
    report = report.replace(str(copies), "").strip().removeprefix("error: ")
    report = report.partition("\nerror: bundling failed")[0]
    if "lockfile is out of date" in report:
        return ClientError(
            f"{LOCK_FILE} lacks a package that {sources.entry.name} needs: run without --locked"
        )
    for path, rewritten in sources.files.items():
        if at := re.search(rf"\s+at file://{re.escape(str(path))}:(\d+):(\d+)", report):
            # Deno's parser counts columns from 1, and its bundler from 0.
            column = int(at[2]) if report.startswith("SyntaxError") else int(at[2]) + 1
            error = ScriptError(report.partition("\n")[0].removesuffix(at[0]), int(at[1]), column)
            return _pointing_at(path, rewritten.original, rewritten.query_error_at(error.line) or error)
    return ClientError(f"{sources.entry.name} cannot be bundled: {report}")


def _pointing_at(path: Path, text: str, error: ScriptError) -> ClientError:
    line, column = min((error.line, error.column), line_and_column(text, len(text)))
    return ClientError(
        f"{os.path.relpath(path)}:{line}:{column}: {error.message}\n{excerpt(text, line, column)}"
    )
