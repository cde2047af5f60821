"""Text on its way to a terminal. Names come from other people's files, and must stay text."""

import re

# Control characters, line separators, and those that reorder text. Joiners are part of spelling.
_ACTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def printable(text: str, keep: str = "\n") -> str:
    r"""The text, with what a terminal would obey written as Python escapes, except for `keep`.

    >>> print(printable("\x1b[2Jé"), printable("a\nb", keep=""))
    \x1b[2Jé a\nb
    """
    return _ACTIVE.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)
