"""Turning the bytes of a user's text file into text."""

from codecs import BOM_UTF8

_KNOWN = ["utf_8", "utf_16", "utf_32", "cp1252"]


def decode_text(content: bytes) -> tuple[str | None, bool]:
    """Return the text, or None if the bytes are not text, and whether its encoding is a guess.

    UTF-8 is certain, and so are UTF-16 and UTF-32 with a byte-order mark. Windows-1252 is a guess, since
    almost any bytes are valid in it, and the caller must warn of it or refuse it.
    """
    from charset_normalizer import from_bytes

    # With no sample to judge by, valid UTF-8 always wins. The library may otherwise prefer Windows-1252.
    match = from_bytes(content, steps=1, chunk_size=0, cp_isolation=_KNOWN, preemptive_behaviour=False).best()
    is_guess = match is not None and match.encoding == "cp1252"
    # Binary files, damaged UTF-16 (both with nulls) and damaged UTF-8 (with its mark) pass for Windows-1252.
    if match is None or "\0" in str(match) or (is_guess and content.startswith(BOM_UTF8)):
        return None, False
    return str(match), is_guess
