"""Sphinx's settings. `make docs` builds from the repository's root, so that links work in both."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent))

project = "keyrow"
root_doc = "docs/index"
include_patterns = ["*.md", "docs/**"]
exclude_patterns = [".*", "build"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "breathe", "checks"]

html_theme = "furo"
html_title = "keyrow"
html_show_copyright = False
myst_heading_anchors = 4

default_role = "py:obj"
autodoc_default_options = {"members": True, "undoc-members": True, "member-order": "bysource"}
autodoc_inherit_docstrings = False
autodoc_mock_imports = ["lightning"]
autodoc_preserve_defaults = True
autodoc_typehints = "none"

breathe_projects = {"keyrow": "../build/doxygen"}
breathe_default_project = "keyrow"
breathe_default_members = ("members", "undoc-members")
