"""Parsing text cells as numbers, dates or durations. A cell that does not parse becomes null."""

import re
from datetime import UTC, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from .columns import Column
from .dates import ISO_FORMAT

_THOUSANDS_SEPARATORS = (
    " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
)
_NUMBER_PATTERNS = {
    decimal: rf"[-+]?((\d+|[1-9]\d{{0,2}}([{thousands}{_THOUSANDS_SEPARATORS}]\d{{3}})+)"
    rf"([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?"
    for decimal, thousands in (".,", ",.")
}
_NUMBER_SUBSTITUTIONS = {
    "\N{MINUS SIGN}": "-",
    r"^\((.+)\)$": r"-\1",  # a negative number in accounting notation
    r"^([\d.,]+)-$": r"-\1",
    # Exponents as Fortran and others write them: 1.5D+03, 1.5E 03, 1.5-103, 1.5*^3 and 1.5x10^3.
    r"([.,]\d*)[dDqQ]([-+]?\d+)$": r"\1e\2",
    r"(\d)[dDqQ]([-+]\d+)$": r"\1e\2",
    r"([.,]\d*)[eEdD] (\d+)$": r"\1e\2",
    r"([.,]\d+)([-+]\d{3})$": r"\1e\2",
    "(\\d) ?(?:\\*\\^|[*x\N{MULTIPLICATION SIGN}] ?10\\^)([-+]?\\d+)$": r"\1e\2",
}
_QUANTITY_PATTERN = re.compile(
    r"\(?[-+]?([$€£¥₹])? ?\(?-?[.,]?\d[-+\d.,'\seE]*?\)?\s?([^\d\s.,)][^\s]{0,7})?"
)
_ISO_DATE_PATTERN = r"\d{4}-?(?:\d\d-\d\d|Q[1-4]$)"
_UTC_OFFSET_PATTERN = r":\d\d(?:[.,]\d+)? ?(Z|[-+]\d\d(?::?\d\d)?)$"
_DURATION_PATTERN = r"-?(\d+ days?|(\d+ days?,? )?\+?\d+:\d\d(:\d\d)?([.,]\d+)?( ?[AaPp][Mm])?)"


def find_unit(cell: str) -> str:
    """Return the currency sign before a number or the unit after it, or else an empty string."""
    match = _QUANTITY_PATTERN.fullmatch(cell)
    return (match[1] or match[2] or "") if match else ""


def parse_numbers(cells: Column, decimal: str, unit: str = "") -> Column:
    """Parse `cells` as floats, or as integers if all are, with the decimal separator `decimal`.

    `unit` is removed from each cell. If it is "%", percentages are divided by 100.
    """
    text = cells.astype(str)
    is_percent = text.str.contains("%") if unit == "%" else None
    if unit:
        text = text.str.replace(rf"\s?{re.escape(unit)}\s?", "", n=1, regex=True)
    if not text.str.fullmatch(_NUMBER_PATTERNS[decimal]).all():
        for pattern, replacement in _NUMBER_SUBSTITUTIONS.items():
            text = text.str.replace(pattern, replacement, regex=True)
        text = text.where(text.str.fullmatch(_NUMBER_PATTERNS[decimal]))
    separator_pattern = f"[{'.' if decimal == ',' else ','}{_THOUSANDS_SEPARATORS}]"
    text = text.str.replace(separator_pattern, "", regex=True).str.replace(decimal, ".")
    if is_percent is not None:
        text = text.where(~is_percent | text.str.contains("e", case=False), text + "e-2")
    is_integer = text.str.fullmatch(r"[-+]?\d{1,18}").all()
    return text.astype(object).astype(np.int64 if is_integer else np.float64)


def parse_dates(cells: Column, date_format: str, zone: tzinfo | None = None) -> Column:
    """Parse `cells` in `date_format`, falling back to ISO 8601 for a spreadsheet's date cells.

    The result is in `zone`, or else in a time zone inferred from the cells' UTC offsets, if any.
    """
    dates = pd.to_datetime(cells, format=date_format, errors="coerce", utc=True).dt.as_unit("us")
    if dates.hasnans and (is_iso := dates.isna() & cells.str.match(_ISO_DATE_PATTERN)).any():
        iso_cells = cells[is_iso].str.replace(r"-?Q(\d)$", _get_quarter_start, regex=True)
        dates[is_iso] = pd.to_datetime(iso_cells, format=ISO_FORMAT, errors="coerce", utc=True)
    # Cells of equal length share a format, so only the first of a long column is searched.
    is_uniform = len(cells) > 10_000 and np.ptp(cells.str.len()) == 0
    if zone is None and is_uniform and not re.search(_UTC_OFFSET_PATTERN, cells.iloc[0]):
        return dates.dt.tz_localize(None)
    has_offset = cells.str.contains(_UTC_OFFSET_PATTERN.replace("(Z", "(?:Z")) & dates.notna()
    if zone is None and has_offset.any():
        zone = _infer_time_zone(dates[has_offset], cells[has_offset])
    naive_dates = dates.dt.tz_localize(None)
    if zone is None:
        return naive_dates
    return dates.dt.tz_convert(zone).where(has_offset, localize_dates(naive_dates, zone))


def localize_dates(dates: Column, zone: tzinfo) -> Column:
    """Interpret naive `dates` as local time in `zone`. A repeated hour is its first occurrence."""
    is_first = np.ones(len(dates), bool)
    return dates.dt.tz_localize(zone, ambiguous=is_first, nonexistent="shift_forward")


def parse_durations(cells: Column) -> Column:
    """Parse durations such as `1 days 02:00:00`, `02:00:00`, `2:00 PM` and `02:00.5`."""
    text = cells.where(cells.str.fullmatch(_DURATION_PATTERN))
    text = text.str.replace(r"(\d),(\d)", r"\1.\2", regex=True)
    has_meridiem = text.str.contains("(?i)m$").any()
    meridiem = text.str.extract(r"(?i)([ap])m$")[0].str.lower() if has_meridiem else None
    text = text.str.replace(r"(?i) ?[ap]m$", "", regex=True)
    text = text.str.replace(r"^(-?)(\d+:\d\d\.\d+)$", r"\g<1>00:\2", regex=True)
    text = text.str.replace(r"^(-?\d+:\d\d)$", r"\1:00", regex=True)
    durations = pd.to_timedelta(text, errors="coerce").dt.as_unit("us")
    if meridiem is None:
        return durations
    noon = pd.Timedelta(hours=12)
    return durations.where(meridiem.isna(), durations % noon + noon * (meridiem == "p").astype(int))


def _get_quarter_start(match: re.Match[str]) -> str:
    return f"-{3 * int(match[1]) - 2:02}-01"


def _infer_time_zone(dates: Column, cells: Column) -> tzinfo:
    """Return a fixed offset, or else a time zone that matches every offset change, or else UTC."""
    offsets = cells.str.replace(f"^.*{_UTC_OFFSET_PATTERN}", r"\1", regex=True)
    offsets = offsets[dates.sort_values().index]
    is_change = offsets != offsets.shift()
    boundary_rows = offsets.index[is_change | is_change.shift(-1, fill_value=True)][:200]
    expected_offsets = [
        pd.Timestamp(f"2000-01-01 00:00{offsets[row]}").utcoffset() for row in boundary_rows
    ]
    if len(set(expected_offsets)) == 1:
        return timezone(expected_offsets[0])
    instants = dates[boundary_rows].dt.floor("s").dt.to_pydatetime()
    for zone in map(ZoneInfo, sorted(available_timezones())):
        if all(
            instant.astimezone(zone).utcoffset() == offset
            for instant, offset in zip(instants, expected_offsets, strict=True)
        ):
            return zone
    return UTC
