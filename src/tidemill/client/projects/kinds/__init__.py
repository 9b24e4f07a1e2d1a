"""The kinds of definitions that a project can declare."""

from tidemill.client.projects.kind import Kind
from tidemill.client.projects.kinds.collections import Collections
from tidemill.client.projects.kinds.functions import Functions
from tidemill.client.projects.kinds.handlers import Handlers
from tidemill.client.projects.kinds.ingest import Pipelines, Policies, Scripts
from tidemill.client.projects.kinds.materialized import MaterializedViews
from tidemill.client.projects.kinds.query import Indexes, QueryFunctions
from tidemill.client.projects.kinds.search import (
    CollectionPipelines,
    ComponentTemplates,
    IndexTemplates,
    Mappings,
)
from tidemill.client.projects.kinds.views import Views

# Made in this order, and removed in its reverse. Functions come last, as they start to write at once.
KINDS: tuple[type[Kind], ...] = (
    ComponentTemplates,
    IndexTemplates,
    Collections,
    Mappings,
    Scripts,
    Policies,
    Pipelines,
    CollectionPipelines,
    QueryFunctions,
    MaterializedViews,
    Indexes,
    Views,
    Handlers,
    Functions,
)
