"""Reads a tool's description, and its parameters', from a Google or Sphinx docstring."""

import re

_ARGS_SECTION = re.compile(r"^(?:Args|Arguments|Parameters):\n((?:(?:[ \t]+.*)?\n)*)", re.MULTILINE)
_SPHINX_PARAM = re.compile(r"^:param (?:[^:\n]+ )?(\w+):(.*\n(?:[ \t]+.*\n)*)", re.MULTILINE)


def parse_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """Returns the text without its parameters, and what it says of each."""
    text = docstring + "\n"
    entries = _SPHINX_PARAM.findall(text)
    for section in _ARGS_SECTION.findall(text):
        indent = re.escape(section.lstrip("\n").removesuffix(section.lstrip()))
        entry = rf"^{indent}(\w+)(?: \(.*?\))?:(.*\n(?:{indent}[ \t]+.*\n)*)"
        entries += re.findall(entry, section, re.MULTILINE)
    description = _SPHINX_PARAM.sub("", _ARGS_SECTION.sub("", text)).strip()
    return description, {name: " ".join(words.split()) for name, words in entries}
