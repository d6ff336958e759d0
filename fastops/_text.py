"""Text from files and users, on its way to a terminal."""


def printable(text: str) -> str:
    """`text` as one line, with control characters and undecodable bytes as Python escapes them."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
