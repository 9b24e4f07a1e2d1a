"""Field paths such as `a.b.0`, compiled to functions that read, write and remove a field."""

from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from typing import Any

from tidemill.documents.rules import MAX_NESTING
from tidemill.painless.errors import IllegalArgumentError
from tidemill.painless.java.values import type_name
from tidemill.pipelines.document import METADATA_FIELDS, Document
from tidemill.pipelines.inlining import inline
from tidemill.values.missing import MISSING


class Field:
    """A place in a document. `get` and `pop` give MISSING rather than fail."""

    get: Callable[[Document], Any]
    set: Callable[[Document, Any], None]
    pop: Callable[[Document], Any]

    def path(self, document: Document) -> "Path":
        raise NotImplementedError

    @inline
    def require(self, document: Document) -> Any:
        value = self.get(document)
        if value is MISSING:
            raise self.path(document).absence(document)
        return value

    def reject(self, document: Document, value: Any, wanted: str) -> IllegalArgumentError:
        """The error for finding `value` here where a `wanted` is needed."""
        path = self.path(document)
        if value is MISSING:
            return path.absence(document)
        if value is None:
            return IllegalArgumentError(f"field [{path.text}] is null, cannot process it")
        return IllegalArgumentError(f"field [{path.text}] of type [{type_name(value)}] is not a [{wanted}]")


class Path(Field):
    """A fixed path. With `flexible`, keys that hold dots are reachable too."""

    def __init__(self, text: str, flexible: bool = False) -> None:
        self.text = text
        self.keys = text.removeprefix("_source.").removeprefix("_ingest.").rstrip(".").split(".")
        if self.keys == [""] or len(self.keys) > MAX_NESTING:
            raise IllegalArgumentError(f"path [{text}] is not valid" if text else "path cannot be empty")
        self._flexible = flexible and len(self.keys) > 1
        in_metadata = self.keys[0] in METADATA_FIELDS and not text.startswith("_source.")
        self.area = "ingest" if text.startswith("_ingest.") else "meta" if in_metadata else "source"
        self._root = attrgetter(self.area)
        self.get, self.set, self.pop = self._get, self._set, self._pop
        self.top_key = self.keys[0] if self.area == "source" and len(self.keys) == 1 else None
        """The key of a field at the top of the source, which needs no walk at all."""
        if self.top_key:
            self._specialise_top(self.top_key)
        elif self.area == "source" and not flexible and len(self.keys) > 1:
            self._specialise_nested(self.keys[:-1], self.keys[-1])

    def path(self, document: Document) -> "Path":
        return self

    def _specialise_top(self, key: str) -> None:
        @inline
        def get_top(document: Document) -> Any:
            return document.source.get(key, MISSING)

        @inline
        def set_top(document: Document, value: Any) -> None:
            document.source[key] = value

        @inline
        def pop_top(document: Document) -> Any:
            return document.source.pop(key, MISSING)

        self.get, self.set, self.pop = get_top, set_top, pop_top

    def _specialise_nested(self, parents: list[str], leaf: str) -> None:
        """Walk plain objects directly, and leave anything else to the general rules."""
        first, *further = parents

        def reading(
            take: Callable[..., Any], general: Callable[[Document], Any]
        ) -> Callable[[Document], Any]:
            @inline
            def read(document: Document) -> Any:
                node: Any = document.source.get(first)
                if further:
                    for key in further:
                        if type(node) is dict:
                            node = node.get(key)
                if type(node) is dict:
                    return take(node, leaf, MISSING)
                return MISSING if node is None else general(document)

            return read

        @inline
        def set_nested(document: Document, value: Any) -> None:
            node = document.source
            for key in parents:
                if key not in node:
                    node[key] = node = {}
                elif type(node := node[key]) is not dict:
                    return self._set(document, value)
            node[leaf] = value
            return None

        self.get, self.set, self.pop = reading(dict.get, self._get), set_nested, reading(dict.pop, self._pop)

    def _walk(self, document: Document) -> tuple[Any, Any, int]:
        """Go as far as the path exists: the last container, the slot in it or MISSING, and the keys used."""
        node, used = self._root(document), 0
        while True:
            slot, width = self._slot(node, used)
            if slot is MISSING:
                return node, MISSING, used
            used += width
            if used == len(self.keys):
                return node, slot, used
            node = node[slot]

    def _slot(self, node: Any, used: int) -> tuple[Any, int]:
        key = self.keys[used]
        if isinstance(node, list):
            is_index = key.isascii() and key.isdigit() and len(key) < 10 and int(key) < len(node)
            return int(key) if is_index else MISSING, 1
        if isinstance(node, dict):
            if key in node:
                return key, 1
            for width in range(2, len(self.keys) - used + 1) if self._flexible else ():
                if (joined := ".".join(self.keys[used : used + width])) in node:
                    return joined, width
        return MISSING, 1

    def _get(self, document: Document) -> Any:
        node, slot, _ = self._walk(document)
        return MISSING if slot is MISSING else node[slot]

    def _pop(self, document: Document) -> Any:
        if self.text == "_index":
            raise IllegalArgumentError("[_index] cannot be removed")
        node, slot, _ = self._walk(document)
        return MISSING if slot is MISSING else node.pop(slot)

    def _set(self, document: Document, value: Any) -> None:
        if self.area == "meta" and len(self.keys) == 1:
            document.set_metadata(self.keys[0], value)
            return
        node, slot, used = self._walk(document)
        if slot is MISSING:
            if not isinstance(node, dict):
                raise self._obstacle(node, self.keys[used], "set")
            slot, *below = [".".join(self.keys[used:])] if self._flexible else self.keys[used:]
            for key in reversed(below):
                value = {key: value}
        node[slot] = value

    def put_back(self, document: Document, value: Any) -> None:
        """Undo a `pop`. In an array the later items have moved up, and must not be overwritten."""
        holder = path_of(self.text.rpartition(".")[0]).get(document) if len(self.keys) > 1 else None
        if isinstance(holder, list):
            holder.insert(int(self.keys[-1]), value)
        else:
            self.set(document, value)

    def absence(self, document: Document) -> IllegalArgumentError:
        """The error that says why the field is not there."""
        node, _, used = self._walk(document)
        return self._obstacle(node, self.keys[min(used, len(self.keys) - 1)], "resolve")

    def _obstacle(self, node: Any, key: str, verb: str) -> IllegalArgumentError:
        if isinstance(node, dict):
            problem = f"field [{key}] not present"
        elif isinstance(node, list) and key.lstrip("-").isdigit():
            problem = f"[{key}] is out of bounds for array with length [{len(node)}]"
        elif isinstance(node, list):
            problem = f"[{key}] is not an integer, cannot be used as an index"
        else:
            holder = "null" if node is None else f"object of type [{type_name(node)}]"
            problem = f"cannot {verb} [{key}] {'from' if verb == 'resolve' else 'in'} {holder}"
        return IllegalArgumentError(f"{problem} as part of path [{self.text}]")


path_of = lru_cache(maxsize=4096)(Path)
"""For paths that are known only once a document is seen."""


class TemplatedField(Field):
    """A field whose path is computed from the document. An empty path names nothing."""

    def __init__(self, render: Callable[[Document], str], flexible: bool) -> None:
        self._render, self._flexible = render, flexible
        self.get = lambda doc: path_of(text, flexible).get(doc) if (text := render(doc)) else MISSING
        self.pop = lambda doc: path_of(text, flexible).pop(doc) if (text := render(doc)) else MISSING
        self.set = lambda doc, value: self.path(doc).set(doc, value)

    def path(self, document: Document) -> Path:
        return path_of(self._render(document), self._flexible)
