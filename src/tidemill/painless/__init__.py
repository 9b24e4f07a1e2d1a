"""Painless, the scripting language of pipelines and updates.

A script is parsed to a tree (`parser`), and the tree is rebuilt as Python `ast` nodes (`compiler`).
No text of the script becomes a Python name: its strings are constants, and it can call only the `library`.
"""

from tidemill.painless.script import Script, compile_script
from tidemill.painless.sharing import MightWrite, Parameters, read_only

__all__ = ["MightWrite", "Parameters", "Script", "compile_script", "read_only"]
