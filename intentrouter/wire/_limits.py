"""How large a message may be, and what to say of one that is larger."""

MAX_BYTES = 16 * 1024 * 1024
MAX_NESTING = 200
MAX_DIGITS = 4300  # Python's own limit on reading an int

HUGE_NUMBER = "The number is too large or too long. Write it as a string."
NOT_FINITE = "JSON has no NaN or Infinity. Write null or a string."
TOO_DEEP_FOR_PYTHON = "The data is nested too deep for Python's stack. Flatten it."


def too_large(max_bytes: int) -> str:
    return f"The message is over max_bytes ({max_bytes:,}). Send bulky data by reference."


def too_deep(max_nesting: int) -> str:
    return f"The data is nested deeper than max_nesting ({max_nesting}). Flatten it."
