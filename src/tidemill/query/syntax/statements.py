"""The tree of every statement other than SELECT."""

from tidemill.query.syntax.tree import (
    Binding,
    Expr,
    Keyspace,
    Loop,
    Node,
    Projection,
    Select,
    Source,
    Statement,
)


class Write(Statement, frozen=True):
    """A statement that changes documents."""

    target: Source
    returning: Projection | None


class NewDocument(Node, frozen=True):
    """With no `value`, the document is the source row itself."""

    key: Expr
    value: Expr | None
    options: Expr | None


class Insert(Write, frozen=True):
    """With a `select`, the one entry of `documents` is evaluated on each of its results."""

    upsert: bool
    documents: tuple[NewDocument, ...]
    select: Select | None


class Assignment(Node, frozen=True):
    """`SET path = value`, or with no value `UNSET path`. Each FOR clause is one tuple of `loops`.

    The outermost comes first here, though a statement writes it last.
    """

    path: Expr
    value: Expr | None
    loops: tuple[tuple[Loop, ...], ...] = ()
    condition: Expr | None = None


class Change(Write, frozen=True):
    """UPDATE, or with no assignments DELETE."""

    assignments: tuple[Assignment, ...]
    let: tuple[Binding, ...]
    where: Expr | None
    limit: Expr | None
    offset: Expr | None


class MergeAction(Node, frozen=True):
    """An insert if it has a `document`, an update if it has `assignments`, otherwise a delete."""

    where: Expr | None
    assignments: tuple[Assignment, ...] = ()
    document: NewDocument | None = None


class Merge(Write, frozen=True):
    """`ON KEY` is held as the target's `keys`."""

    source: Source
    on: Expr | None
    let: tuple[Binding, ...]
    actions: tuple[MergeAction, ...]
    limit: Expr | None


class Definition(Statement, frozen=True):
    """A statement that changes the catalog. `optional` stands for IF EXISTS or IF NOT EXISTS."""

    keyspace: Keyspace
    optional: bool


class IndexKey(Node, frozen=True):
    expression: Expr
    descending: bool = False
    include_missing: bool = False


class FlattenKeys(Expr, frozen=True):
    """Several index keys taken from each element of an array."""

    keys: tuple[IndexKey, ...]


class CreateIndex(Definition, frozen=True):
    """A primary index has no keys."""

    name: str
    keys: tuple[IndexKey, ...]
    partition: tuple[Expr, ...]
    where: Expr | None
    options: Expr | None


class AlterIndex(Definition, frozen=True):
    name: str
    options: Expr | None


class DropIndex(Definition, frozen=True):
    name: str


class BuildIndexes(Definition, frozen=True):
    names: tuple[Expr, ...]


class CreateScope(Definition, frozen=True):
    pass


class DropScope(Definition, frozen=True):
    pass


class CreateCollection(Definition, frozen=True):
    options: Expr | None


class AlterCollection(Definition, frozen=True):
    options: Expr


class DropCollection(Definition, frozen=True):
    pass


class CreateView(Definition, frozen=True):
    """It has a `select`, as text, or a `source` and a `pipeline`. `text` is all from AS or FROM on."""

    replace: bool
    options: Expr | None
    text: str
    select: str = ""
    source: Keyspace | None = None
    pipeline: str = ""


class DropView(Definition, frozen=True):
    pass


class CreateFunction(Definition, frozen=True):
    """The function's name is in `keyspace`. No `parameters` stands for `(...)`; `body` is SQL++ text."""

    replace: bool
    parameters: tuple[str, ...] | None
    body: str


class DropFunction(Definition, frozen=True):
    pass


class UpdateStatistics(Definition, frozen=True):
    pass


class Infer(Statement, frozen=True):
    source: Source
    options: Expr | None


class Explain(Statement, frozen=True):
    statement: Statement
    text: str


class ExplainFunction(Statement, frozen=True):
    path: tuple[str, ...]


class Prepare(Statement, frozen=True):
    name: str | None
    force: bool
    statement: Statement
    text: str


class Execute(Statement, frozen=True):
    name: str
    using: Expr | None


class TransactionControl(Statement, frozen=True):
    """A statement about the request's transaction, which reads and writes nothing itself."""


class Begin(TransactionControl, frozen=True):
    pass


class Commit(TransactionControl, frozen=True):
    pass


class Rollback(TransactionControl, frozen=True):
    savepoint: str | None = None


class Savepoint(TransactionControl, frozen=True):
    name: str


class SetTransaction(TransactionControl, frozen=True):
    """It names an isolation level. Every transaction is serializable, which satisfies each of them."""


PRIMARY_INDEX = "#primary"
