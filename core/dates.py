"""Parsing and formatting the dates in region bounds and in data files."""

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import product
from typing import Any

import numpy as np

from .arrays import Array
from .columns import from_decimal_years, to_decimal_years
from .errors import SpecError

_DATE_FORMATS = (
    *("%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y"),
    *(
        pattern.replace("/", separator)
        for separator in "/-"
        for pattern in ("%m/%d/%Y", "%d/%m/%Y")
    ),
    *("%m/%d/%y", "%d/%m/%y", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
)
_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_DATETIME_FORMATS = (
    *map("".join, product(_DATE_FORMATS, _TIME_FORMATS)),
    "%Y-%m",
    "%Y/%m",
    "%m/%Y",
    "%b %Y",
    "%B %Y",
)
ISO_FORMAT = "ISO8601"  # pandas's name for this format


def parse_date_bound(bound: object) -> date | None:
    """Return `bound` as a date if it is a TOML date or text such as '1990-01', or else None."""
    if isinstance(bound, str) and re.match(r"\d{4}-\d\d", bound):
        parsed = _parse_datetime(bound, ISO_FORMAT) or _parse_datetime(bound, "%Y-%m")
        if not parsed:
            raise SpecError(f"{bound!r} is not a date; write it as 1990-12-31")
        return parsed
    return bound if isinstance(bound, date) else None


def to_decimal_year(value: date) -> float:
    """Convert a date or datetime to a year with a fraction, in UTC if it has a time zone."""
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return float(to_decimal_years(np.datetime64(value, "us")))


def list_date_formats(cell: str, date_format: str | None) -> list[str]:
    """Return the formats that parse `cell`. If `date_format` is given, it is the only candidate."""
    if _parse_datetime(cell, ISO_FORMAT) or re.fullmatch(r"\d{4}-?Q[1-4]", cell):
        return [date_format or ISO_FORMAT]
    default_formats = _DATETIME_FORMATS if re.search(r"\d\d", cell) else ()
    candidates = [date_format] if date_format else default_formats
    return [candidate for candidate in candidates if _parse_datetime(cell, candidate)]


def parse_duration_bound(bound: object) -> object:
    """Return `bound` in seconds if it is a duration or a time of day, and otherwise unchanged."""
    if isinstance(bound, timedelta):
        return bound.total_seconds()
    match = re.fullmatch(r"(\d+):(\d\d):(\d\d(?:\.\d+)?)", str(bound))
    return 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3]) if match else bound


def localize_bounds(bounds: Any, zone: tzinfo) -> Any:
    """Return the nested `bounds` with each naive date interpreted as local time in `zone`."""
    if isinstance(bounds, list | tuple):
        return [localize_bounds(bound, zone) for bound in bounds]
    if (parsed := parse_date_bound(bounds)) is None:
        return bounds
    parsed = parsed if isinstance(parsed, datetime) else datetime.combine(parsed, time())
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=zone)


def format_decimal_years(years: Array, zone: str) -> list[str]:
    """Format `years` as the shortest ISO 8601 dates, in the time zone `zone` unless it is empty."""
    import pandas as pd

    dates = pd.Series(from_decimal_years(years)).dt.round("ms")
    dates = dates.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else dates
    return [str(text) for text in dates.astype(str).fillna("")]


def _parse_datetime(cell: str, date_format: str) -> datetime | None:
    try:
        if date_format == ISO_FORMAT:
            return datetime.fromisoformat(cell)
        return datetime.strptime(cell, date_format)
    except ValueError:
        return None
