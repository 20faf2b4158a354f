"""Convert the text of a date, a time of day or a duration to seconds. Text that is invalid gives NaN.

A `time_format` resolves what one cell cannot: "mdy", "dmy" or "ymd" for 01/02/03, and "h:m" or "m:s" for 12:30.
The module needs only the standard library, so that exported models can embed its source.
"""

import datetime
import math
import re

DATE_FORMATS = ("mdy", "dmy", "ymd")
SECONDS_PER_DAY = 86_400

_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_FIRST_SHORT_YEAR = 1940  # A two-digit year is in the century that starts here.
_CLOCK_PATTERN = (
    r"(-)?(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d)(?::([0-5]\d))?([.,]\d+)?"
    r" ?([ap]m)? ?(?:z|utc|gmt)? ?(?:([+-])(\d\d):?(\d\d)?)?"
)
_COUNT = r"(\d+(?:\.\d+)?)"
_UNITS_PATTERN = (
    rf"p?(?:{_COUNT} ?d(?:ays?)?,? ?)?t?(?:{_COUNT} ?h(?:(?:ou)?rs?)?,? ?)?"
    rf"(?:{_COUNT} ?m(?:in(?:ute)?s?)?,? ?)?(?:{_COUNT} ?s(?:ec(?:ond)?s?)?)?"
)


def split_timestamp(text: str) -> tuple[str, str]:
    """Return the date and the time of day. Either may be empty."""
    colon = text.find(":")
    if colon < 1:
        return text, ""
    start = colon - 2 if colon > 1 and text[colon - 2].isdigit() else colon - 1
    return text[:start], text[start:]


def parse_date(text: str, time_format: str) -> float:
    """Return the seconds from 1970 to the start of a day, a week, a month or a quarter."""
    text = text.lower()
    fields = re.findall(r"\d+", text)
    month_names = [word[:3] for word in re.findall("[a-z]{3,}", text) if word[:3] in _MONTH_NAMES]
    year_index = next((index for index, field in enumerate(fields) if len(field) == 4), None)
    if year_index is None:
        year_index = 0 if time_format == "ymd" else -1
    try:
        year = int(fields.pop(year_index))
        year = year if year >= 100 else _FIRST_SHORT_YEAR + (year - _FIRST_SHORT_YEAR) % 100
        numbers = list(map(int, fields))
        if month_names:
            numbers.insert(0, _MONTH_NAMES.index(month_names[0]) + 1)
        elif re.search(r"q\d", text):
            numbers[0] = 3 * numbers[0] - 2
        elif time_format == "ymd" and year_index == 2:
            return math.nan  # The format does not say whether the day or the month is first.
        elif time_format == "dmy" and year_index != 0:
            numbers.reverse()
        if re.search(r"w\d", text):
            date = datetime.date.fromisocalendar(year, numbers[0], 1)
        else:
            month, day = numbers if len(numbers) > 1 else (numbers[0], 1)
            date = datetime.date(year, month, day)
    except (ValueError, IndexError, OverflowError) as _:
        return math.nan
    return float((date - datetime.date(1970, 1, 1)).days * SECONDS_PER_DAY)


def parse_duration(text: str, time_format: str = "h:m") -> float:
    """Return the seconds of a duration, such as "1 day, 2:03:04" or "1h 30min", or those since midnight in UTC."""
    text = text.strip().lower()
    if match := re.fullmatch(_CLOCK_PATTERN, text):
        sign, days, first, second, third, fraction, meridiem, zone_sign, zone_hours, zone_minutes = match.groups("")
        if not third and not meridiem and (fraction or time_format == "m:s"):
            first, second, third = "0", first, second
        hours = float(first) % 12 + 12 * (meridiem == "pm") if meridiem else float(first)
        seconds = 3600 * hours + 60 * float(second) + float((third or "0") + fraction.replace(",", "."))
        seconds -= 3600 * float(zone_sign + zone_hours or 0) + 60 * float(zone_sign + (zone_minutes or "0"))
        return (-1 if sign else 1) * (seconds + SECONDS_PER_DAY * float(days or 0))
    match = re.fullmatch(_UNITS_PATTERN, text)
    if not match or not any(match.groups()):
        return math.nan
    return sum(float(count) * unit for count, unit in zip(match.groups("0"), (86_400, 3600, 60, 1), strict=True))


def parse_time(text: str, time_format: str) -> float:
    """Return the seconds of a duration, or those from 1970 to a date or a timestamp."""
    if time_format not in DATE_FORMATS:
        return parse_duration(text, time_format)
    date, clock = split_timestamp(text)
    return parse_date(date, time_format) + (parse_duration(clock) if clock else 0)
