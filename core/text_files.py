"""Decoding text files of unknown encoding."""

from charset_normalizer import from_bytes


def decode_text(content: bytes) -> str | None:
    """Return the text of UTF-8, UTF-16 or Windows-1252 content, or None if it is none of those."""
    # Language detection is disabled, since it fails on numeric data. Valid UTF-8 then wins.
    encodings = ["utf_8", "utf_16", "cp1252"]
    match = from_bytes(content, 1, 1, 10, cp_isolation=encodings, language_threshold=2).best()
    return None if match is None else str(match)
