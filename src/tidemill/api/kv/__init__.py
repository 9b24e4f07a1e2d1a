"""The binary key-value protocol that Couchbase's SDKs speak.

`packets` turns bytes into requests. A `connection` runs the document `operations` among them in
`batches`, and hands the rest to `commands`.
"""
