"""Painless in a pipeline: the script processor, and the `if` of any processor."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from tidemill.painless import MightWrite, Parameters, Script, compile_script, read_only
from tidemill.painless.errors import IllegalArgumentError, ResourceNotFoundError, ScriptError
from tidemill.painless.java.values import type_name
from tidemill.pipelines.document import METADATA_FIELDS, Document, Step
from tidemill.pipelines.inlining import inline
from tidemill.pipelines.options import Compilation, Options
from tidemill.pipelines.processors.script_library import offer_to_scripts
from tidemill.values.json import Json, dumps

_Runner = Callable[[Document], Any]

offer_to_scripts()


def _runner(options: Options, bind: Callable[[Script, Parameters, bool], _Runner]) -> tuple[_Runner, str]:
    """Compile `source`, or follow the stored script `id`. Also gives whichever of the two it was."""
    options.choice("lang", ("painless",), "painless")
    options.of_type("options", dict, {})
    params = options.of_type("params", dict, {})
    parameters, params_text = Parameters(params), dumps(params).decode()

    @lru_cache(maxsize=1)
    def runner_for(source: str) -> _Runner:
        script = compile_script(source)
        # Metadata joins `ctx` only for a script that names some. Most are spared the work.
        names_some = any(_mentions(source + params_text, name) for name in METADATA_FIELDS)
        return bind(script, parameters, names_some or "metadata(" in source)

    if "id" not in options:
        source = options.text("inline" if "inline" in options else "source")
        options.compilation.typed |= compile_script(source).sees_number_types
        return runner_for(source), source
    if "source" in options:
        raise options.error("id", "cannot be set together with [source]")
    name, find = options.text("id"), options.compilation.environment.stored_script
    options.compilation.typed = True

    def stored_runner() -> _Runner:
        source = find(name)
        if source is None:
            raise ResourceNotFoundError(f"unable to find script [{name}]")
        return runner_for(source)

    stored_runner()
    return lambda document: stored_runner()(document), name


def _mentions(text: str, name: str) -> bool:
    return any(before + name in text for before in ".'\"")


def _bind_script(script: Script, parameters: Parameters, with_metadata: bool) -> _Runner:
    def run_with_metadata(document: Document) -> None:
        ctx, meta = document.source, document.meta
        shadowed = {name: ctx.pop(name) for name in METADATA_FIELDS & ctx.keys()}
        ctx.update(meta)
        try:
            parameters.lend(script.run, ctx)
        finally:
            changed = {name: ctx.pop(name, None) for name in METADATA_FIELDS if name in ctx or name in meta}
            ctx.update(shadowed)
        for name, value in changed.items():
            document.set_metadata(name, value)

    @inline
    def run(document: Document) -> None:
        parameters.lend(script.run, document.source)

    return run_with_metadata if with_metadata else run


def build_script(options: Options) -> Step:
    options.compilation.typed = True
    return _runner(options, _bind_script)[0]


def _bind_condition(script: Script, parameters: Parameters, with_metadata: bool) -> _Runner:
    """A condition must not change the document. One that might try gets a read-only copy."""
    main, may_write, params = script.main, script.may_write, read_only(parameters.values)
    guarded = compile_script(script.source, guarded=True) if may_write else None
    try_first = guarded.main if guarded and not guarded.may_write else None
    always_boolean = script.gives_boolean

    @inline
    def test(document: Document) -> Any:
        ctx = document.source | document.meta if with_metadata else document.source
        try:
            if try_first:
                try:
                    result = try_first(ctx, params)
                except MightWrite:
                    result = main(read_only(ctx), params)
            else:
                result = main(read_only(ctx) if may_write else ctx, params)
        except Exception as error:
            raise script.failure(error) from None
        if not always_boolean and type(result) is not bool:
            raise ScriptError(f"a condition must give a boolean, not [{type_name(result)}]")
        return result

    return test


def compile_condition(definition: Json, compilation: Compilation) -> tuple[Callable[[Document], bool], str]:
    if not isinstance(definition, str | dict):
        raise IllegalArgumentError("[if] must be a script or its source")
    options = Options({"source": definition} if isinstance(definition, str) else definition, compilation)
    compiled = _runner(options, _bind_condition)
    options.refuse_unread("[if]")
    return compiled
