"""Date ticks and labels for an axis whose coordinates are decimal years."""

from datetime import UTC
from typing import Any

import numpy as np
from matplotlib import dates, ticker

from ....core.columns import from_decimal_years, to_decimal_years
from ....core.dates import format_decimal_years
from ...records import CaseRecord
from ..tables import format_number


class _DateLocator(ticker.Locator):
    """Adapts a matplotlib date locator, which works in days, to decimal years."""

    def __init__(self, locator: dates.AutoDateLocator) -> None:
        self._locator = locator

    def __call__(self) -> Any:
        assert self.axis is not None
        limits = from_decimal_years(np.clip(self.axis.get_view_interval(), 2, 9998)).tolist()
        local_limits = (limit.replace(tzinfo=UTC).astimezone(self._locator.tz) for limit in limits)
        days = self._locator.tick_values(*local_limits)
        ticks = [tick.replace(tzinfo=None) for tick in dates.num2date(days, UTC)]
        return to_decimal_years(np.array(ticks, "datetime64[us]"))

    def set_params(self, **_: Any) -> None:
        """Ignore `locator_params`, because the number of ticks is fixed."""


class _DateFormatter(ticker.Formatter):
    """Adapts a matplotlib date formatter, which works in days, to decimal years."""

    def __init__(self, formatter: dates.ConciseDateFormatter) -> None:
        self._formatter = formatter

    def __call__(self, x: float, pos: int | None = None) -> str:
        return str(self._formatter.format_data_short(_to_days([x])[0]))

    def format_ticks(self, values: Any) -> list[str]:
        return self._formatter.format_ticks(_to_days(values)) if len(values) else []

    def get_offset(self) -> str:
        return str(self._formatter.get_offset())


def configure_date_axis(axis: Any, case: CaseRecord, index: int) -> None:
    """Give `axis` date ticks if the input of `case` at `index` holds dates."""
    if (timezone_name := case.date_inputs.get(case.variables[index])) is None:
        return
    import pandas as pd

    timezone = pd.Timestamp(0, tz=timezone_name or "UTC").tzinfo
    locator = dates.AutoDateLocator(timezone, minticks=2, maxticks=6)
    axis.set_major_locator(_DateLocator(locator))
    axis.set_major_formatter(_DateFormatter(dates.ConciseDateFormatter(locator, timezone)))


def format_coordinate(case: CaseRecord, name: str, value: float) -> str:
    """Format `value` of the input `name`, as a date to the minute if that input holds dates."""
    if name not in case.date_inputs:
        return format_number(value)
    return format_decimal_years(np.array([value]), case.date_inputs[name])[0][:16]


def _to_days(years: Any) -> Any:
    return dates.date2num(from_decimal_years(np.asarray(years, np.float64)))
