"""Shows text that came from a user, a model or a server."""


def printable(text: str) -> str:
    """Nothing in the result can steer a terminal or break XML."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
