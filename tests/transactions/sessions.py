"""Talking to the query service in a transaction, and watching what reaches a function."""

from tidemill.client import QUERY_SERVICE

RECORDING = """
function OnUpdate(doc, meta) { dst.seen = [...(dst.seen ?? []), [meta.id, doc]]; }
function OnDelete(meta) { dst.seen = [...(dst.seen ?? []), [meta.id, null]]; }"""


class Session:
    """Sends statements, in a transaction once it has begun one."""

    def __init__(self, project, client=None):
        self.client, self.fields = client or project.client, {"query_context": f"{project.bucket}.s"}

    def begin(self, **fields):
        [row] = self("BEGIN WORK", **fields)
        self.fields["txid"] = row["txid"]
        return self

    def reply(self, statement, **fields):
        request = {"statement": statement, **self.fields, **fields}
        return self.client.http.post(QUERY_SERVICE, json=request).json()

    def __call__(self, statement, **fields):
        reply = self.reply(statement, **fields)
        assert reply["status"] == "success", reply
        return reply["results"]

    def code(self, statement, **fields):
        """Of the first error, or None."""
        return self.reply(statement, **fields).get("errors", [{}])[0].get("code")
