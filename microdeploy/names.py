"""Turns names from models and paths into text that is safe in C."""

import re
import unicodedata

_KEYWORDS = """
    alignas alignof and asm auto bool break case catch char class const constexpr continue default
    delete do double else enum explicit export extern false float for friend goto if inline int long
    mutable namespace new not nullptr operator or private protected public register restrict return
    short signed sizeof static struct switch template this throw true try typedef typeid typename
    typeof union unsigned using virtual void volatile while xor
"""
_HEADERS = """
    alloca assert complex ctype endian errno fcntl features fenv inttypes iso646 limits locale
    malloc math memory newlib picolibc pthread sched setjmp signal stdalign stdarg stdatomic stdbool
    stddef stdint stdio stdlib stdnoreturn string strings tgmath threads time uchar unistd wchar
    wctype
"""
# NAME_t must not redefine a standard type, and NAME_* must not meet our own firmware's symbols.
_PREFIXES = """
    clock dev div id int8 int16 int32 int64 intmax intptr key ldiv md microdeploy mode off pid
    ptrdiff size ssize timer tvmgen_default uint8 uint16 uint32 uint64 uintmax uintptr wint
"""
_RESERVED = frozenset(f"{_KEYWORDS} {_HEADERS} {_PREFIXES}".split())


def identifier(text: str) -> str:
    """`text` as the tail of a C identifier: ASCII letters, digits and single underscores."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9]+", "_", plain).strip("_")


def library_name(text: str) -> str:
    """`text` as the prefix of a library's files and symbols."""
    name = identifier(text) or "model"
    if name[0].isdigit():
        name = f"model_{name}"
    return f"{name}_model" if name.lower() in _RESERVED else name


def is_keyword(word: str) -> bool:
    """In C or C++."""
    return word in _KEYWORDS.split()


def unique(name: str, taken: set[str]) -> str:
    """`name`, numbered if it is in `taken`, to which it is then added."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    taken.add(candidate)
    return candidate


def comment_text(text: str, limit: int = 72) -> str:
    """`text` on one line, unable to end a C comment, continue it or form a trigraph."""
    safe = re.sub(r"[^ -~]|[*\\?]", "_", text)
    return safe if len(safe) <= limit else f"{safe[: limit - 3]}..."
