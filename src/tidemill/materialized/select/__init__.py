"""The SELECT form.

One FROM term is the *base*: every row starts from one of its documents. The other keyspaces are *references*,
of which the view keeps its own copy, filed for look-up. The view equals its query over the base as of its
checkpoint and the references as it has them. It keeps nothing for each base document: to take a version's
rows away, it computes them again from the base's history, and counts them with the sign -1.

A change of the base takes the old version's rows away and adds the new one's. A change of a reference starts
a *sweep*, which does the same for each base document that it can reach: once with the reference as it was,
and once as it is. The first build is a sweep too, from no rows at all. Where a join finds more
rows than a step should take, the rest wait in a *backlog*, which the next steps work off first.
"""
