"""Projects: an application's definitions in `tidemill.toml` and the files beside it, applied to a server."""

from tidemill.client.projects.plan import Change, Plan
from tidemill.client.projects.project import Project
from tidemill.client.projects.writing import create, pull

__all__ = ["Change", "Plan", "Project", "create", "pull"]
