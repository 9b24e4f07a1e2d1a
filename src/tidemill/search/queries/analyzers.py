"""The analyzers and normalizers of an index: the built-in ones, and those that its settings define."""

from functools import cache, lru_cache

from tidemill.search.indices import settings
from tidemill.search.refusals import flag, members, texts, unsupported, whole_number
from tidemill.text import analysis
from tidemill.text.analysis import LANGUAGES, LANGUAGES_WITH_STOP_WORDS, Analyzer, Filter, Tokenizer
from tidemill.values.json import Json, dumps, loads

_TOKENIZERS: dict[str, Tokenizer | None] = {
    "standard": analysis.standard_words,
    "letter": analysis.letter_runs,
    "lowercase": analysis.letter_runs,
    "whitespace": analysis.between_whitespace,
    "keyword": None,
}
_PLAIN_FILTERS: dict[str, Filter] = {
    "lowercase": analysis.lowercase,
    "uppercase": str.upper,
    "trim": str.strip,
    "reverse": lambda word: word[::-1],
}
_ARTICLES = {
    "french": ["l", "m", "t", "qu", "n", "s", "j", "d", "c", "jusqu", "quoiqu", "lorsqu", "puisqu"],
    "italian": [
        *("c", "l", "all", "dall", "dell", "nell", "sull", "coll", "pell", "gl", "agl", "dagl", "degl"),
        *("negl", "sugl", "un", "m", "t", "s", "v", "d"),
    ],
}
_FILTER_OPTIONS = {
    **dict.fromkeys((*_PLAIN_FILTERS, "asciifolding", "porter_stem"), ()),
    "stop": ("stopwords", "ignore_case"),
    "stemmer": ("language", "name"),
    "snowball": ("language",),
    "elision": ("articles", "articles_case"),
    "length": ("min", "max"),
}


class Analyzers:
    """A *recipe* spells an analyzer out as JSON, so that equal ones are known to give equal terms."""

    def __init__(self, index_settings: settings.Settings) -> None:
        own = {name: value for name, value in index_settings.items() if name.startswith("index.analysis.")}
        self._defined = settings.nested(own).get("index", {}).get("analysis", {})

    def _definition(self, group: str, name: str) -> dict[str, Json] | None:
        found = members(self._defined.get(group, {}), group).get(name)
        return None if found is None else members(found, name)

    def defines(self, name: str) -> bool:
        return self._definition("analyzer", name) is not None

    def analyzer(self, name: str) -> bytes:
        definition = self._definition("analyzer", name) or {"type": "standard" if name == "default" else name}
        kind = str(definition.get("type", "custom"))
        if kind != "custom":
            members(definition, name, ("type", "stopwords"))
            return dumps(_built_in(kind, definition.get("stopwords")))
        tokenizer = str(definition.get("tokenizer"))
        if custom := self._definition("tokenizer", tokenizer):
            tokenizer = str(custom.get("type"))
        if tokenizer not in _TOKENIZERS or (custom and len(custom) > 1):
            raise unsupported(f"the tokenizer [{tokenizer}] of the analyzer [{name}], as it is defined,")
        lowering = [{"type": "lowercase"}] if tokenizer == "lowercase" else []
        return dumps([tokenizer, *lowering, *self._filters(name, definition)])

    def normalizer(self, name: str) -> bytes:
        definition = self._definition("normalizer", name)
        if definition is None and name != "lowercase":
            raise unsupported(f"the normalizer [{name}], which the index does not define,")
        return dumps(["keyword", *self._filters(name, definition or {"filter": "lowercase"})])

    def _filters(self, owner: str, definition: dict[str, Json]) -> list[dict[str, Json]]:
        members(definition, owner, ("type", "tokenizer", "filter", "char_filter"))
        if definition.get("char_filter"):
            raise unsupported(f"the [char_filter] of [{owner}]")
        names = texts(definition.get("filter", []), "filter")
        return [self._definition("filter", name) or {"type": name} for name in names]


def _built_in(kind: str, stop_words: Json) -> list[Json]:
    lower = {"type": "lowercase"}

    def stop(usual: str) -> list[Json]:
        chosen = usual if stop_words is None else stop_words
        return [] if chosen == "_none_" else [{"type": "stop", "stopwords": chosen}]

    if kind in LANGUAGES_WITH_STOP_WORDS:
        first: list[Json] = [{"type": "elision", "articles": _ARTICLES[kind]}] if kind in _ARTICLES else []
        if kind == "english":
            first = [{"type": "stemmer", "language": "possessive_english"}]
        return ["standard", *first, lower, *stop(f"_{kind}_"), {"type": "stemmer", "language": kind}]
    recipes: dict[str, list[Json]] = {
        "standard": ["standard", lower, *stop("_none_")],
        "simple": ["letter", lower],
        "stop": ["letter", lower, *stop("_english_")],
        "whitespace": ["whitespace"],
        "snowball": _built_in("english", stop_words),
        "keyword": ["keyword"],
    }
    if kind not in recipes:
        raise unsupported(f"the analyzer [{kind}]")
    return recipes[kind]


@lru_cache(256)
def build(recipe: bytes) -> Analyzer:
    tokenizer, *filters = loads(recipe)
    return Analyzer(_TOKENIZERS[tokenizer], [_filter(definition) for definition in filters])


def _filter(definition: dict[str, Json]) -> Filter:
    kind = str(definition.get("type"))
    if kind not in _FILTER_OPTIONS:
        raise unsupported(f"the token filter [{kind}]")
    members(definition, kind, ("type", *_FILTER_OPTIONS[kind]))
    match kind:
        case "asciifolding":
            return analysis.ascii_folding()
        case "stop":
            return _stop_filter(definition)
        case "stemmer" | "snowball" | "porter_stem":
            return _stemmer(str(definition.get("language", definition.get("name", "english"))).lower())
        case "elision":
            return analysis.without_articles(
                texts(definition.get("articles", _ARTICLES["french"]), "articles")
            )
        case "length":
            least = whole_number(definition.get("min", 0), "min")
            most = whole_number(definition.get("max", 2**31), "max")
            return lambda word: word if least <= len(word) <= most else ""
    return _PLAIN_FILTERS[kind]


def _stop_filter(definition: dict[str, Json]) -> Filter:
    ignore_case = flag(definition.get("ignore_case", False), "ignore_case")
    fold = analysis.lowercase if ignore_case else str
    words = texts(definition.get("stopwords", "_english_"), "stopwords")
    languages = {word[1:-1] for word in words if len(word) > 2 and word[0] == word[-1] == "_"} - {"none"}
    if unknown := languages - LANGUAGES_WITH_STOP_WORDS:
        raise unsupported(f"the list of stop words [_{min(unknown)}_]")
    steps = [analysis.without(map(fold, words)), *map(analysis.without_stop_words, languages)]
    return lambda word: word if all(step(fold(word)) for step in steps) else ""


@cache
def _stemmer(name: str) -> Filter:
    if name == "possessive_english":
        return analysis.without_possessive
    language = "english" if name in ("porter", "porter2") else name.removeprefix("light_")
    if language not in LANGUAGES:
        raise unsupported(f"the stemmer [{name}]")
    return analysis.stemmer(language)
