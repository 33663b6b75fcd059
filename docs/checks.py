"""What keyrow adds to Sphinx's checks, whose warnings fail `make docs`."""

import re
import sys
from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util.logging import getLogger

# A constructor, a destructor, or a member function with no parameters.
PLAIN_MEMBER = re.compile(r"\(\)|\b[A-Z]\w*\(")


def needs_description(entry: addnodes.desc) -> bool:
    """Fields, C++ operators and plain C++ members are left to their declarations."""
    declaration = entry[0].astext()
    if entry["objtype"] in ("attribute", "enumerator") or re.search(r"\boperator\W", declaration):
        return False
    owner = entry.parent
    while owner is not None and not isinstance(owner, addnodes.desc):
        owner = owner.parent
    if entry["domain"] == "py" or owner is None or owner["objtype"] not in ("class", "struct"):
        return True
    return entry["objtype"] != "var" and not PLAIN_MEMBER.search(declaration)


def is_described(entry: addnodes.desc) -> bool:
    """A member's description does not count for its class."""
    return any(isinstance(node, nodes.paragraph) and node.astext() for node in entry[-1].children)


def require_descriptions(_: Sphinx, page: nodes.document) -> None:
    for entry in page.findall(addnodes.desc):
        if needs_description(entry) and not is_described(entry):
            name = " ".join(entry[0].astext().split())
            getLogger(__name__).warning("%s needs a docstring or a comment", name, location=entry)


def require_entries(_: Sphinx, environment: BuildEnvironment) -> None:
    """autodoc passes over a name that it cannot see, such as one that is imported late."""
    python = environment.domains.python_domain
    for module in python.modules:
        for name in sys.modules[module].__all__:
            if f"{module}.{name}" not in python.objects:
                getLogger(__name__).warning("%s.%s is not in the reference", module, name)


def unlink_folders(app: Sphinx, page: nodes.document) -> None:
    """A link to a folder of the repository has no target in the site, and is not broken."""
    here = Path(app.srcdir, app.env.docname).parent
    for link in list(page.findall(addnodes.pending_xref)):
        if link["reftype"] == "myst" and (here / link["reftarget"]).is_dir():
            link.replace_self(link.children)


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("doctree-read", require_descriptions)
    app.connect("doctree-read", unlink_folders)
    app.connect("env-check-consistency", require_entries)
    return {"parallel_read_safe": True}
