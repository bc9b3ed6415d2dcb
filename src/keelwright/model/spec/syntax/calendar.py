"""systemd's calendar events, checked here so that a mistyped one is not first noticed by a host's timer."""

import re
from datetime import timedelta

from keelwright.model.spec.syntax.scalars import FieldError, matching, one_line

CHARACTERS = "[-A-Za-z0-9 *,./:~+_]+"
NEVER = "never"

_REMEDY = 'Write one such as daily, "02:30" or "Mon..Fri *:0/15 UTC". `systemd-analyze calendar` tries it out.'
_CRONTAB = r"@[a-z]+|([-0-9*,/]+ ){2}([-\w*,/?]+ ){2,3}[-\w*,/?]+"

_SHORTHAND = "(?i:minutely|hourly|daily|weekly|monthly|quarterly|semi-?annually|yearly|annually)"
_DAY_NAME = "(?i:mon(day)?|tue(sday)?|wed(nesday)?|thu(rsday)?|fri(day)?|sat(urday)?|sun(day)?)"
_DAY_NAMES = rf"{_DAY_NAME}((\.\.|-){_DAY_NAME})?"
_SPAN = r"[0-9]+(\.\.[0-9]+)?(/0*[1-9][0-9]*)?"
_NUMBERS = rf"(\*|{_SPAN}(,{_SPAN})*)"
_DATE = f"((?P<year>{_NUMBERS})-)?(?P<month>{_NUMBERS})[-~](?P<day>{_NUMBERS})"
_TIME = f"(?P<hour>{_NUMBERS}):(?P<minute>{_NUMBERS})(:(?P<second>{_NUMBERS}))?"
_ZONE = r"(?i:utc)|[A-Z][A-Za-z]+(/[-+\w]+)+"
# Each part ends in a space, and the event is given one before it is matched.
_EVENT = f"({_SHORTHAND} |(?!{_ZONE})({_DAY_NAMES}(,{_DAY_NAMES})*,? )?({_DATE} )?({_TIME} )?)(({_ZONE}) )?"
_LIMITS = {
    "year": (1970, 2199),
    "month": (1, 12),
    "day": (1, 31),
    "hour": (0, 23),
    "minute": (0, 59),
    "second": (0, 59),
}
_DAYS_OF_SHORTHAND = {"weekly": 7, "monthly": 31, "quarterly": 92, "semi": 184, "yearly": 366, "annually": 366}


def calendar_event(value: object) -> str:
    event = " ".join(one_line(value).split())
    if event == NEVER:
        return event
    if re.fullmatch(_CRONTAB, event):
        raise FieldError(
            "This looks like a crontab line, but the schedule is a systemd calendar event.",
            'For `30 2 * * *` write "02:30", for `0 */6 * * *` "0/6:00", and for `@daily` daily.',
        )
    message = "This is not a systemd calendar event."
    if not (parts := re.fullmatch(_EVENT, matching(event, CHARACTERS, message, _REMEDY) + " ")):
        raise FieldError(message, _REMEDY)
    for unit, (lowest, highest) in _LIMITS.items():
        for first, last, step in re.findall(r"([0-9]+)(?:\.\.([0-9]+))?(?:/([0-9]+))?", parts[unit] or ""):
            # Days before a month's end repeat towards that end.
            stride = 0 if unit == "day" and "~" in event else int(step or 0)
            if not lowest <= int(first) <= int(last or int(first) + stride) <= highest:
                raise FieldError(f"The {unit} must stay within {lowest} to {highest}, in rising order.", _REMEDY)
    return event


def longest_gap(event: str) -> timedelta | None:
    """No two firings are further apart. None: it may fire as seldom as once in years, or never again."""
    parts, lowered = re.fullmatch(_EVENT, f"{event} "), event.lower()
    if not parts:
        return None
    for word, days in _DAYS_OF_SHORTHAND.items():
        if lowered.startswith(word):
            return timedelta(days=days)
    year, month, day = (parts[unit] not in (None, "*") for unit in ("year", "month", "day"))
    has_weekday = bool(re.match(_DAY_NAME, event))
    if year or (day and has_weekday) or (month and "29" in parts["day"]):
        return None
    if month or day or has_weekday:
        return timedelta(days=366 if month else 62 if day else 7)
    is_hourly = parts["hour"] == "*" or lowered.startswith(("minutely", "hourly"))
    return timedelta(hours=1 if is_hourly else 24)
