"""Users' names as text, in a terminal, a table or a picture."""


def printable(text: object) -> str:
    r"""With each control character spelt out, as `\x1b`, so that two names stay apart."""
    return "".join(c if c.isprintable() or c == "\xa0" else ascii(c)[1:-1] for c in str(text))
