"""Write the public docstrings into the source, from glossary.toml and objects.toml.

Shared text is thus written once, and yet stands where an editor can read it. Run this file after
changing either table or a public signature. A test fails until you do.
"""

import ast
import inspect
import textwrap
import tomllib
from operator import attrgetter
from pathlib import Path

import dualfit

GLOSSARY, OBJECTS = (
    tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))
    for name in ("glossary.toml", "objects.toml")
)
WIDTH, INDENT = 100, "    "


def wrapped(text, indent):
    return textwrap.fill(text, WIDTH, initial_indent=indent, subsequent_indent=indent)


def section(title, lines, indent):
    return "\n".join([indent + title, indent + "-" * len(title), *lines])


def entry(name, sections, indent, shown=None, default=inspect.Parameter.empty):
    kind, meaning = next(GLOSSARY[s][name] for s in [*sections, "every"] if name in GLOSSARY[s])
    if default is not inspect.Parameter.empty:
        kind += f", default={default!r}"
    return f"{indent}{shown or name} : {kind}\n{wrapped(meaning, indent + INDENT)}"


def parameters(function, sections, indent):
    lines = [
        entry(p.name, sections, indent, "**" * (p.kind is p.VAR_KEYWORD) + p.name, p.default)
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]
    return section("Parameters", lines, indent)


def docstring(thing, described):
    sections = described["sections"].split()
    summary = described["summary"].split("\n\n")
    parts = [summary[0], *(wrapped(text, INDENT) for text in summary[1:])]
    parts.append(parameters(thing, sections, INDENT))
    if "attributes" in described:
        lines = [entry(name, sections, INDENT) for name in described["attributes"].split()]
        parts.append(section("Attributes", lines, INDENT))
    if "returns" in described:
        kind, meaning = described["returns"]
        parts.append(section("Returns", [INDENT + kind, wrapped(meaning, 2 * INDENT)], INDENT))
    parts.append(section("Examples", [textwrap.indent(described["example"], INDENT)], INDENT))
    return "\n\n".join(parts) + INDENT


def docstrings():
    """Yield each public class or function with the docstring that it should have."""
    for name, described in OBJECTS.items():
        thing = attrgetter(name)(dualfit)
        yield thing, docstring(thing, described)


def write(thing, text):
    path = Path(inspect.getsourcefile(thing))
    source = path.read_text(encoding="utf-8")
    (node,) = (n for n in ast.parse(source).body if getattr(n, "name", None) == thing.__name__)
    old, lines = node.body[0], source.split("\n")
    assert ast.get_docstring(node) is not None, f"Give {thing.__name__} any docstring first."
    lines[old.lineno - 1 : old.end_lineno] = [f'{INDENT}"""{text}"""']
    path.write_text("\n".join(lines), encoding="utf-8")


if __name__ == "__main__":
    for thing, text in list(docstrings()):
        write(thing, text)
