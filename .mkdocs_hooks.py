"""Hooks for the site, so that the pages can be written as a repository viewer reads them."""

import re


def on_page_markdown(markdown, **_):
    """In a table, code must escape its bars for the viewer, and MkDocs would print the backslash."""
    return re.sub(
        r"(?m)^\|.*", lambda row: re.sub("`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row[0]), markdown
    )
