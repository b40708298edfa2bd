"""The linter as a language server.

``folder`` lints the files of one project as the editor has them, ``document`` turns what it finds
into the protocol's terms, and ``server`` answers the editor's messages.
"""
