"""Turns names from models and paths into text that is safe in generated files."""

import json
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
    alloca arduino arm_acle arm_mve assert complex ctype endian errno fcntl features fenv inttypes
    iso646 limits locale malloc math memory newlib picolibc pthread sched setjmp signal stdalign
    stdarg stdatomic stdbool stddef stdint stdio stdlib stdnoreturn string strings tgmath threads
    time uchar unistd wchar wctype
"""
# Windows has no files of these names.
_DEVICES = "aux com1 com2 com3 com4 con lpt1 lpt2 nul prn"
# NAME_t must not redefine a standard type, and NAME_* must not meet our own firmware's symbols.
_PREFIXES = """
    blkcnt blksize caddr clock clockid daddr dev div error fd_set fexcept fpos fpregset fsblkcnt
    fsfilcnt fsid gid greg gregset id imaxdiv in_addr in_port ino intmax intptr key ldiv lldiv loff
    max_align mbstate mcontext microdeploy mode mve_pred16 nlink off pid ptrdiff quad sbintime sig
    sig_atomic sigevent siginfo sigset sigval size ssize stack suseconds timer tvmgen_default u_quad
    u_register ucontext uid uintmax uintptr useconds wint
"""
_RESERVED = frozenset(f"{_KEYWORDS} {_HEADERS} {_DEVICES} {_PREFIXES}".split())
_TYPE_FAMILIES = re.compile(
    r"(u_?)?(int|b?float|char)(_fast|_least)?(8|16|32|64)(x\d+){0,2}|pthread_\w+"
)
# File systems end at 255 bytes, and build systems add to a name.
_LONGEST_NAME = 100
# What a list of the names of classes may be headed with, as `loosely` spells it.
NAME_HEADINGS = (
    *("display name", "class name", "class names", "name", "names"),
    *("label", "labels", "class", "classes"),
)


def identifier(text: str) -> str:
    """`text` as the tail of a C identifier: ASCII letters, digits and single underscores."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9]+", "_", plain).strip("_")


def library_name(text: str) -> str:
    """`text` as the prefix of a library's files and symbols."""
    name = identifier(text)[:_LONGEST_NAME].rstrip("_") or "model"
    # Our own firmware's symbols and headers start so.
    if re.match(r"\d|md(_|$)|microdeploy_", name, re.IGNORECASE):
        return f"model_{name}"
    is_taken = name.lower() in _RESERVED or _TYPE_FAMILIES.fullmatch(name.lower())
    return f"{name}_model" if is_taken else name


def loosely(text: str) -> str:
    """The same for spellings of a name that differ in case, spaces, dashes or Unicode form."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    return re.sub(r"[\s_-]+", " ", plain).strip() or plain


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


def toml_string(text: str) -> str:
    """A JSON string, but for one control character that only TOML forbids."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def c_strings(text: str) -> list[str]:
    """Adjacent literals of `text` in UTF-8, each short enough for a line. Any text stays text."""
    # Besides quotes and escapes: `?` may start a trigraph, and tools mistake `/*` for a comment.
    plain = set(range(32, 127)) - set(b'"\\?*')
    pieces = [""]
    for byte in text.encode(errors="replace"):
        pieces += [""] * (len(pieces[-1]) > 84)
        pieces[-1] += chr(byte) if byte in plain else f"\\{byte:03o}"
    return [f'"{piece}"' for piece in pieces]


def comment_text(text: str, limit: int = 72) -> str:
    """`text` on one line, unable to end a C comment, continue it or form a trigraph."""
    safe = re.sub(r"[^ -~]|[*\\?]", "_", text)
    return safe if len(safe) <= limit else f"{safe[: limit - 3]}..."
