"""Parses whole statements. `parse` is the way in."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

from msgspec.structs import replace

from tidemill.query.errors import QueryError, unsupported
from tidemill.query.syntax import statements as s
from tidemill.query.syntax.select_parser import SelectParser
from tidemill.query.syntax.tokens import unquote
from tidemill.query.syntax.tree import (
    Block,
    Each,
    Expr,
    Identifier,
    Keyspace,
    Literal,
    Loop,
    Projection,
    ResultTerm,
    Select,
    Source,
    Statement,
    UserCall,
    Var,
)

T = TypeVar("T")

_DEFINITIONS = ("INDEX", "PRIMARY", "SCOPE", "COLLECTION", "FUNCTION", "MATERIALIZED")
_UNSUPPORTED = ("ADVISE", "FLUSH", "GRANT", "REVOKE")
_TRANSACTION = ("WORK", "TRAN", "TRANSACTION")


def parse(text: str) -> Statement:
    """Parse one statement, or raise `QueryError`."""
    parser = Parser(text)
    return parser.whole(parser.statement)


def parse_control(text: str) -> s.TransactionControl | None:
    """The statement, if it is a valid one that controls a transaction. Any other is hardly looked at."""
    with suppress(QueryError):
        parser = Parser(text)
        if parser.at("BEGIN", "START", "COMMIT", "ROLLBACK", "SAVEPOINT", "SET"):
            return cast(s.TransactionControl, parser.whole(parser.statement))
    return None


def parse_expression(text: str) -> Expr:
    parser = Parser(text)
    return parser.whole(parser.expression)


def parse_keyspace(text: str) -> Keyspace:
    parser = Parser(text)
    return parser.whole(parser.keyspace)


def parse_index_key(text: str) -> s.IndexKey:
    parser = Parser(text)
    return parser.whole(parser.index_key)


class Parser(SelectParser):
    def whole(self, rule: Callable[[], T]) -> T:
        result = rule()
        while self.accept(";"):
            pass
        if self.token.kind != "end":
            raise self.expected("the end of the statement")
        return result

    def statement(self) -> Statement:
        if self.accept("PREPARE"):
            return self._prepare()
        if self.at("EXECUTE") and self.peek().key != "FUNCTION":
            self.advance()
            return s.Execute(self._name_or_string(), self.clause("USING"))
        return self._preparable()

    def _preparable(self) -> Statement:
        if self.accept_phrase("EXPLAIN", "FUNCTION"):
            return s.ExplainFunction(self._function_name())
        if self.accept("EXPLAIN"):
            return s.Explain(*self._quoted(self._plain_statement))
        return self._plain_statement()

    def _plain_statement(self) -> Statement:
        if self.at("SELECT", "WITH", "FROM", "("):
            return self.select()
        if self.token.key in _UNSUPPORTED:
            raise unsupported(self.token.key)
        rules: dict[str, Callable[[], Statement]] = {
            "INSERT": lambda: self._insert(upsert=False),
            "UPSERT": lambda: self._insert(upsert=True),
            "UPDATE": self._update,
            "DELETE": self._delete,
            "MERGE": self._merge,
            "CREATE": self._create,
            "ALTER": self._alter,
            "DROP": self._drop,
            "ANALYZE": self._statistics,
            "BUILD": self._build,
            "INFER": self._infer,
            "EXECUTE": self._execute_function,
            "BEGIN": self._begin,
            "START": self._begin,
            "COMMIT": self._commit,
            "ROLLBACK": self._rollback,
            "SAVEPOINT": lambda: s.Savepoint(self.name("a savepoint's name")),
            "SET": self._set_transaction,
        }
        if self.token.key not in rules:
            raise self.expected("a statement, such as SELECT")
        return rules[self.advance().key]()

    def _quoted(self, rule: Callable[[], T]) -> tuple[T, str]:
        start = self.token.start
        return rule(), self.text[start : self.previous_end]

    def _name_or_string(self, what: str = "a statement's name") -> str:
        return unquote(self.advance().text) if self.token.kind == "string" else self.name(what)

    def _prepare(self) -> Statement:
        force = bool(self.accept("FORCE"))
        name = None
        if (self.at_name() or self.token.kind == "string") and self.peek().key in ("FROM", "AS"):
            name = self._name_or_string()
            self.advance()
        return s.Prepare(name, force, *self._quoted(self._preparable))

    def _begin(self) -> Statement:
        self.accept(*_TRANSACTION)
        if self.at("ISOLATION"):
            self._isolation_level()
        return s.Begin()

    def _commit(self) -> Statement:
        self.accept(*_TRANSACTION)
        return s.Commit()

    def _rollback(self) -> Statement:
        self.accept(*_TRANSACTION)
        if not self.accept("TO"):
            return s.Rollback()
        self.expect("SAVEPOINT")
        return s.Rollback(self.name("a savepoint's name"))

    def _set_transaction(self) -> Statement:
        self.expect("TRANSACTION")
        self._isolation_level()
        return s.SetTransaction()

    def _isolation_level(self) -> None:
        self.expect("ISOLATION")
        self.expect("LEVEL")
        if not (self.accept("SERIALIZABLE") or self.accept_phrase("READ", "COMMITTED")):
            raise self.expected("READ COMMITTED or SERIALIZABLE")

    def _target(self) -> Source:
        return self.named(self.path() if self.token.kind == "parameter" else self.keyspace())

    def _returning(self) -> Projection | None:
        return self.projection() if self.accept("RETURNING") else None

    def _insert(self, upsert: bool) -> Statement:
        self.expect("INTO")
        target = self._target()
        if self.at("(") and self.peek(3 if self.peek().key == "PRIMARY" else 2).key != ",":
            document = self._new_document(labelled=True)
            select = self.select()
            return s.Insert(target, self._returning(), upsert, (document,), select)
        if self.accept("("):
            self.accept("PRIMARY")
            for key in ("KEY", ",", "VALUE"):
                self.expect(key)
            self.accept_phrase(",", "OPTIONS")
            self.expect(")")
        self.expect("VALUES")
        documents = self.separated(self._listed_document)
        return s.Insert(target, self._returning(), upsert, documents, None)

    def _listed_document(self) -> s.NewDocument:
        self.accept("VALUES")
        self.expect("(")
        key = self.expression()
        self.expect(",")
        document = s.NewDocument(key, self.expression(), self.clause(","))
        self.expect(")")
        return document

    def _new_document(self, labelled: bool) -> s.NewDocument:
        """`(KEY k, VALUE v, OPTIONS o)`, of which only the key is needed. MERGE may leave out the labels."""
        self.expect("(")
        if labelled or (self.at("PRIMARY", "KEY") and self.peek().key not in (".", ",", ")")):
            self.accept("PRIMARY")
            self.expect("KEY")
        key, value, options = self.expression(), None, None
        if self.at(",") and self.peek().key != "OPTIONS":
            self.advance()
            self.accept("VALUE")
            value = self.expression()
        if self.accept(","):
            self.accept("OPTIONS")
            options = self.expression()
        self.expect(")")
        return s.NewDocument(key, value, options)

    def _update(self) -> Statement:
        if self.at("STATISTICS") and self.peek().key not in ("SET", "UNSET", "AS", "USE", "."):
            self.advance()
            return self._statistics()
        target = self.with_hints(self._target())
        let = self.bindings("LET")
        assignments, where = self._assignments(), self.clause("WHERE")
        limit, offset = self.limit_and_offset()
        return s.Change(target, self._returning(), assignments, let, where, limit, offset)

    def _statistics(self) -> Statement:
        """What follows UPDATE STATISTICS or ANALYZE. Only the keyspace is kept."""
        self.accept("FOR", "KEYSPACE", "COLLECTION")
        if self.accept("INDEX"):
            keyspace, _ = self._index_on(self.keyspace())
        else:
            keyspace = self.keyspace()
            self.accept("INDEX", "DELETE")
            if not self.accept("ALL", "STATISTICS") or self.at("("):
                self.enclosed(self.index_key)
        self._index_options()
        return s.UpdateStatistics(keyspace, False)

    def _assignments(self) -> tuple[s.Assignment, ...]:
        if not self.at("SET", "UNSET"):
            raise self.expected("SET or UNSET")
        sets = self.separated(lambda: self._assignment(True)) if self.accept("SET") else ()
        return sets + (self.separated(lambda: self._assignment(False)) if self.accept("UNSET") else ())

    def _assignment(self, has_value: bool) -> s.Assignment:
        path = self.path()
        value = self.expression() if has_value and self.expect("=") else None
        loops: list[tuple[Loop, ...]] = []
        while self.accept("FOR"):
            loops.append(self.separated(self.loop))
        if not loops:
            return s.Assignment(path, value)
        condition = self.clause("WHEN")
        self.expect("END")
        return s.Assignment(path, value, tuple(reversed(loops)), condition)

    def _delete(self) -> Statement:
        self.expect("FROM")
        target = self.with_hints(self._target())
        let, where = self.bindings("LET"), self.clause("WHERE")
        limit, offset = self.limit_and_offset()
        return s.Change(target, self._returning(), (), let, where, limit, offset)

    def _merge(self) -> Statement:
        self.expect("INTO")
        target = self.with_hints(self._target())
        self.expect("USING")
        source = self.source()
        self.expect("ON")
        on = None
        if self.accept_key_words():
            target = self.with_keys(target, self.expression())
        else:
            on = self.expression()
        let = self.bindings("LET")
        actions: list[s.MergeAction] = []
        while not actions or self.at("WHEN"):
            self.expect("WHEN")
            actions.append(self._merge_action(None if on else target.keys))
        limit = self.clause("LIMIT")
        return s.Merge(target, self._returning(), source, on, let, tuple(actions), limit)

    def _merge_action(self, key: Expr | None) -> s.MergeAction:
        matched = not self.accept("NOT")
        self.expect("MATCHED")
        self.expect("THEN")
        if matched:
            assignments = self._assignments() if self.expect("UPDATE", "DELETE") == "UPDATE" else ()
            return s.MergeAction(self.clause("WHERE"), assignments)
        self.expect("INSERT")
        if key is not None:
            document = s.NewDocument(key, self.expression(), None)
        else:
            document = self._new_document(labelled=False)
        return s.MergeAction(self.clause("WHERE"), document=document)

    def _if_absent(self) -> bool:
        return self.accept_phrase("IF", "NOT", "EXISTS")

    def _if_present(self) -> bool:
        return self.accept_phrase("IF", "EXISTS")

    def _guarded_name(self, guard: Callable[[], bool]) -> tuple[Keyspace, bool]:
        """A name with IF [NOT] EXISTS before or after it."""
        optional = guard()
        return self.keyspace(), guard() or optional

    def _kind_of_definition(self, verb: str, *kinds: str) -> str:
        if self.at("SEQUENCE", "BUCKET", "DATABASE", "USER", "GROUP", "VECTOR"):
            raise unsupported(f"{verb} {self.token.key}")
        return self.expect(*kinds)

    def _create(self) -> Statement:
        if self.accept_phrase("OR", "REPLACE"):
            if self.expect("FUNCTION", "MATERIALIZED") == "FUNCTION":
                return self._create_function(replace=True)
            return self._create_view(replace=True)
        match self._kind_of_definition("CREATE", *_DEFINITIONS):
            case "SCOPE":
                return s.CreateScope(*self._guarded_name(self._if_absent))
            case "COLLECTION":
                return s.CreateCollection(*self._guarded_name(self._if_absent), self.clause("WITH"))
            case "FUNCTION":
                return self._create_function(replace=False)
            case "MATERIALIZED":
                return self._create_view(replace=False)
            case word:
                return self._create_index(primary=word == "PRIMARY")

    def _create_view(self, replace: bool) -> Statement:
        self.expect("VIEW")
        name, optional = self._guarded_name(self._if_absent)
        options, start = self.clause("WITH"), self.token.start
        if self.expect("AS", "FROM") == "AS":
            _, select = self._quoted(self.select)
            return s.CreateView(name, optional, replace, options, f"AS {select}", select)
        source = self.keyspace()
        self.expect("USING")
        self.expect("PIPELINE")
        pipeline = self._name_or_string("a pipeline's name")
        text = self.text[start : self.previous_end]
        return s.CreateView(name, optional, replace, options, text, source=source, pipeline=pipeline)

    def _create_index(self, primary: bool) -> Statement:
        if primary:
            self.expect("INDEX")
        optional = self._if_absent()
        name = s.PRIMARY_INDEX if primary and self.at("ON") else self.name("an index name")
        optional |= self._if_absent()
        self.expect("ON")
        keyspace = self.keyspace()
        keys = () if primary else self._index_keys()
        partition = self.enclosed(self.expression) if self.accept_phrase("PARTITION", "BY", "HASH") else ()
        where = None if primary else self.clause("WHERE")
        return s.CreateIndex(keyspace, optional, name, keys, partition, where, self._index_options())

    def _index_options(self) -> Expr | None:
        if self.accept("USING"):
            self.expect("GSI")
        return self.clause("WITH")

    def index_key(self) -> s.IndexKey:
        key = s.IndexKey(self._key_expression())
        while True:
            if self.accept_phrase("INCLUDE", "MISSING"):
                key = replace(key, include_missing=True)
            elif direction := self.accept("ASC", "DESC"):
                key = replace(key, descending=direction == "DESC")
            else:
                return key

    def _key_expression(self, quantified: bool = False) -> Expr:
        """After ALL or DISTINCT, an ARRAY may in its turn map to a key."""
        self.descend()
        key: Expr
        if quantifier := self.accept("ALL", "DISTINCT"):
            key = Each(self._key_expression(quantified=True), quantifier == "DISTINCT")
        elif quantified and self.accept("ARRAY"):
            key = self.comprehension_of("ARRAY", self._key_expression())
        elif self.at("(") and self.peek().key in ("ALL", "DISTINCT", *["ARRAY"] * quantified):
            self.advance()
            key = self._key_expression(quantified)
            self.expect(")")
        elif self.accept("FLATTEN_KEYS"):
            key = s.FlattenKeys(self._index_keys())
        else:
            key = self.expression()
        self.depth -= 1
        return key

    def _index_keys(self) -> tuple[s.IndexKey, ...]:
        if not (keys := self.enclosed(self.index_key)):
            raise self.error("an index needs at least one key")
        return keys

    def _create_function(self, replace: bool) -> Statement:
        name, optional = self._guarded_name(self._if_absent)
        parameters = None if self.accept_phrase("(", "...", ")") else self.enclosed(self.name)
        optional |= self._if_absent()
        braced = self.expect("{", "LANGUAGE") == "{"
        if not braced:
            if not self.accept("INLINE"):
                raise unsupported("A function in a language other than INLINE")
            self.expect("AS")
        _, body = self._quoted(self.expression)
        if braced:
            self.expect("}")
        return s.CreateFunction(name, optional, replace, parameters, body)

    def _function_name(self) -> tuple[str, ...]:
        name = self.keyspace()
        return ("", *name.path) if name.namespace and len(name.path) == 1 else name.path

    def _execute_function(self) -> Statement:
        self.expect("FUNCTION")
        call = UserCall(self._function_name(), self.enclosed(self.expression))
        return Select(Block(Projection((ResultTerm(call),), raw=True)))

    def _alter(self) -> Statement:
        if self._kind_of_definition("ALTER", "INDEX", "COLLECTION") == "COLLECTION":
            keyspace = self.keyspace()
            self.expect("WITH")
            return s.AlterCollection(keyspace, False, self.expression())
        keyspace, name = self._index_on(self.keyspace())
        return s.AlterIndex(keyspace, False, name, self._index_options())

    def _drop(self) -> Statement:
        match kind := self._kind_of_definition("DROP", *_DEFINITIONS):
            case "SCOPE":
                return s.DropScope(*self._guarded_name(self._if_present))
            case "COLLECTION":
                return s.DropCollection(*self._guarded_name(self._if_present))
            case "FUNCTION":
                return s.DropFunction(*self._guarded_name(self._if_present))
            case "MATERIALIZED":
                self.expect("VIEW")
                return s.DropView(*self._guarded_name(self._if_present))
            case "PRIMARY":
                self.expect("INDEX")
        optional = self._if_present()
        name = Keyspace((s.PRIMARY_INDEX,)) if kind == "PRIMARY" and self.at("ON") else self.keyspace()
        optional |= self._if_present()
        keyspace, index = self._index_on(name)
        self._index_options()
        return s.DropIndex(keyspace, optional, index)

    def _index_on(self, name: Keyspace) -> tuple[Keyspace, str]:
        """An index is written as `keyspace.name` or `name ON keyspace`."""
        if len(name.path) > 1:
            return replace(name, path=name.path[:-1]), name.path[-1]
        self.expect("ON")
        return self.keyspace(), name.path[0]

    def _build(self) -> Statement:
        self.expect("INDEX")
        self.expect("ON")
        keyspace = self.keyspace()
        names = self.enclosed(self.expression)
        self._index_options()
        spelled = (Literal(name.name) if isinstance(name, Identifier) else name for name in names)
        return s.BuildIndexes(keyspace, False, tuple(spelled))

    def _infer(self) -> Statement:
        self.accept("KEYSPACE", "COLLECTION")
        sampled = self.keyspace() if self.at_name() and self.peek().key != "(" else self.expression()
        return s.Infer(Source(sampled, Var("sample")), self.clause("WITH"))
