"""Processors that create, move and remove fields."""

from collections.abc import Callable
from typing import Any

from tidemill.painless.errors import IllegalArgumentError
from tidemill.painless.java.values import contains, deep_copy
from tidemill.pipelines.document import Document, Step
from tidemill.pipelines.inlining import inline
from tidemill.pipelines.options import Options
from tidemill.pipelines.paths import Field, Path, path_of
from tidemill.pipelines.templates import compile_value, is_template
from tidemill.values.missing import MISSING

_MEDIA_TYPES = ("application/json", "text/plain")


def _new_value(options: Options, literal: Any, *, may_be_absent: bool) -> Callable[[Document], Any]:
    """The `value` of a processor, which is `literal`, or else its `copy_from`."""
    escape = options.choice("media_type", _MEDIA_TYPES, "application/json") == "application/json"
    if "copy_from" not in options:
        if literal is None:
            raise options.error("value", "required property is missing")
        return compile_value(literal, escape=escape)
    if literal is not None:
        raise options.error("copy_from", "cannot set both `copy_from` and `value` in the same processor")
    origin = options.field("copy_from")
    read = origin.get if may_be_absent else origin.require

    @inline
    def copy(document: Document) -> Any:
        value = read(document)
        return value if type(value) is str else deep_copy(value)

    return copy


def _is_empty(value: Any) -> bool:
    return value is MISSING or value is None or value == ""


def build_set(options: Options) -> Step:
    field = options.field(templated=True)
    override, ignore_empty = options.flag("override", True), options.flag("ignore_empty_value")
    literal = options.value("value", None)
    make, get, put = _new_value(options, literal, may_be_absent=ignore_empty), field.get, field.set
    is_constant = isinstance(literal, int | float) or (isinstance(literal, str) and not is_template(literal))
    ignore_empty = ignore_empty and not is_constant

    @inline
    def step(document: Document) -> None:
        if not override:
            old = get(document)
            if old is not MISSING and old is not None:
                return
        value = make(document)
        if not (ignore_empty and _is_empty(value)):
            put(document, value)

    return step


@inline
def append_to(field: Field, document: Document, values: list[Any], allow_duplicates: bool = True) -> None:
    old = field.get(document)
    items = [] if old is MISSING else old if isinstance(old, list) else [old]
    count = len(items)
    for value in values:
        if allow_duplicates or not contains(items, value):
            items.append(value)
    if items is not old and (old is MISSING or allow_duplicates or len(items) > count):
        field.set(document, items)


def build_append(options: Options) -> Step:
    field = options.field(templated=True)
    duplicates, ignore_empty = options.flag("allow_duplicates", True), options.flag("ignore_empty_values")
    make = _new_value(options, options.value("value", None), may_be_absent=ignore_empty)

    @inline
    def step(document: Document) -> None:
        value = make(document)
        values = value if isinstance(value, list) else [value]
        if not ignore_empty or (values := [item for item in values if not _is_empty(item)]):
            append_to(field, document, values, duplicates)

    return step


def build_remove(options: Options) -> Step:
    ignore_missing = options.flag("ignore_missing")
    if ("keep" in options) == ("field" in options):
        raise options.error("keep", "or [field] must be specified, but not both")
    keeps = "keep" in options
    texts = options.texts("keep" if keeps else "field", or_one=True)
    fields = [options.field_at(text, templated=True) for text in texts]
    if keeps:

        def keep(document: Document) -> None:
            paths = [field.path(document) for field in fields]
            _keep_only(document.source, [path.keys for path in paths if path.area == "source"])

        return keep

    @inline
    def step(document: Document) -> None:
        for field in fields:
            removed = field.pop(document)
            if not ignore_missing and removed is MISSING:
                raise field.path(document).absence(document)

    return step


def _keep_only(node: dict[str, Any], paths: list[list[str]]) -> None:
    for key in list(node):
        parts = key.split(".")
        below = [path[len(parts) :] for path in paths if path[: len(parts)] == parts[: len(path)]]
        if not below:
            del node[key]
        elif all(below) and isinstance(node[key], dict):
            _keep_only(node[key], below)


def build_rename(options: Options) -> Step:
    source, target = options.field(templated=True), options.field("target_field", templated=True)
    ignore_missing, override = options.flag("ignore_missing"), options.flag("override")
    fixed_source, fixed_target = (field if isinstance(field, Path) else None for field in (source, target))

    @inline
    def step(document: Document) -> None:
        value = source.get(document)
        if value is not MISSING:
            if fixed_source and fixed_target:
                _move(document, fixed_source, fixed_target, override)
            else:
                _move(document, source.path(document), target.path(document), override)
        elif not ignore_missing:
            raise IllegalArgumentError(f"field [{source.path(document).text}] doesn't exist")

    return step


@inline
def _move(document: Document, origin: Path, destination: Path, override: bool) -> None:
    if not override:
        old = destination.get(document)
        if old is not MISSING:
            raise IllegalArgumentError(f"field [{destination.text}] already exists")
    value = origin.pop(document)  # first, so that `a` can become `a.b`
    try:
        destination.set(document, value)
    except IllegalArgumentError:
        origin.put_back(document, value)
        raise


def build_dot_expander(options: Options) -> Step:
    name, override = options.text("field"), options.flag("override")
    if name != "*" and ("." not in name or not all(name.split("."))):
        raise options.error("field", "must be [*], or hold dots with a name on each side")
    parent = options.optional_text("path")
    holder = Path(parent) if parent else None

    def step(document: Document) -> None:
        node = holder.get(document) if holder else document.source
        if holder and not isinstance(node, dict):
            raise holder.reject(document, node, "Map")
        for key in [key for key in node if "." in key] if name == "*" else [name] if name in node else []:
            target = path_of(f"{parent or '_source'}.{key}")
            if override or target.get(document) is MISSING:
                target.set(document, node[key])
            else:
                append_to(target, document, node[key] if isinstance(node[key], list) else [node[key]])
            del node[key]

    return step
