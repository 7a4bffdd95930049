"""Finds the external names that a C file defines. `compile` has no C compiler to ask."""

import re

_COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.DOTALL
)
_INNERMOST = re.compile(r"\([^(){}\[\]]*\)|\{[^(){}\[\]]*\}|\[[^(){}\[\]]*\]")
# Bracketed text shrinks to one of these. An array's extent vanishes.
_LIST, _BLOCK = "@", "`"
_MARKS = {"(": _LIST, "{": _BLOCK, "[": " "}


def external_names(source: str) -> list[str]:
    """Of functions and variables. A definition that a macro writes is not seen."""
    text = _COMMENT_OR_LITERAL.sub(" ", source.replace("\\\n", ""))
    text = re.sub(r"^[ \t]*#.*", "", text, flags=re.MULTILINE)
    text = re.sub(r"\bextern\s*\{", "", text)
    # A pointer to a function, `(*name)(...)`, is a variable like any other.
    text = re.sub(r"\(\s*\*\s*(?:const\s+)?(\w+)\s*\)\s*\([^()]*\)", r" \1", text)
    # A weak definition never clashes, and is there to be replaced under its own name.
    text = re.sub(r"__attribute__\s*\(\([^;{]*?weak[^;{]*?\)\)|\b__(weak|WEAK)\b", " static ", text)
    count = 1
    while count:
        text, count = _INNERMOST.subn(lambda match: _MARKS[match[0][0]], text)
    text = re.sub(rf"\b(__attribute__|_Alignas|alignas)\s*{_LIST}", " ", text)
    declarations = re.sub(rf"{_LIST}\s*{_BLOCK}", f"{_LIST}{_BLOCK};", text).split(";")
    private = [item for item in declarations if re.search(r"\b(static|typedef)\b", item)]
    public = [item for item in declarations if item not in private]
    return [name for declaration in public for name in _defined_by(declaration.strip())]


def _defined_by(declaration: str) -> list[str]:
    if function := re.search(rf"[\w*][\s*]*\b(\w+)\s*{_LIST}{_BLOCK}$", declaration):
        return [function[1]]
    if re.search(r"\bextern\b", declaration) and "=" not in declaration:
        return []
    declaration = re.sub(rf"\b(struct|union|enum)\b\s*\w*\s*{_BLOCK}?", "int ", declaration)
    first, *others = (part.partition("=")[0].strip() for part in declaration.split(","))
    found = [re.search(r"\w[\s*]+(\w+)$", first), *(re.search(r"(\w+)$", o) for o in others)]
    return [match[1] for match in found if match]
