"""A JSON number that has more digits than a float holds."""

from decimal import Decimal


class RoundedFloat(float):
    """It counts as the nearest float, and shows as it was written, so the loss can be seen."""

    def __init__(self, digits: str) -> None:
        self._digits = digits

    def __repr__(self) -> str:
        return self._digits

    @property
    def loses_digits(self) -> bool:
        """Many programs write a float with 17 digits, as 0.10000000000000001 for 0.1."""
        return Decimal(self._digits) != Decimal(f"{self:.17g}")


def read_float(digits: str) -> float:
    number = float(digits)
    is_kept = repr(number) == digits or Decimal(repr(number)) == Decimal(digits)
    return number if is_kept else RoundedFloat(digits)
