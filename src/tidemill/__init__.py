"""Tidemill: a document database whose data does work."""
