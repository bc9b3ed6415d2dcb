"""Backup schedules, which are systemd calendar events."""

import re
from datetime import UTC, datetime, timedelta

from oncalendar import BaseIterator, OnCalendarError

from keelwright.model.spec.syntax.scalars import FieldError, matching, one_line

CHARACTERS = "[-A-Za-z0-9 *,./:~+_]+"
NEVER = "never"
REMEDY = 'Write one such as daily, "02:30" or "Mon..Fri *:0/15 UTC". `systemd-analyze calendar` tests it.'

_CRONTAB = r"@[a-z]+|([-0-9*,/]+ ){2}([-\w*,/?]+ ){2,3}[-\w*,/?]+"
_DAYS_OF_SHORTHAND = {"monthly": 31, "quarterly": 92, "semi": 184}


def schedule(value: object) -> str:
    """Checks only the characters, so that every record opens. `parse` checks a cluster file's schedule in full."""
    event = " ".join(one_line(value).split())
    if re.fullmatch(_CRONTAB, event):
        raise FieldError(
            "This looks like a crontab line, but the schedule is a systemd calendar event.",
            'For `30 2 * * *` write "02:30", for `0 */6 * * *` "0/6:00", and for `@daily` daily.',
        )
    return matching(event, CHARACTERS, "This is not a systemd calendar event.", REMEDY)


def parse(event: str) -> tuple[BaseIterator, str | None]:
    """The event, and the name of its time zone if it has one."""
    zoned = re.fullmatch("(.+) ([A-Za-z].*)", event)
    expression = re.sub("(?i)^semi-", "semi", zoned[1] if zoned else event)
    try:
        parsed = BaseIterator(expression, start := datetime.fromtimestamp(0, UTC))
        # Unlike oncalendar, systemd refuses an empty item, and a repetition that never repeats, such as `*:0/60`.
        BaseIterator(re.sub(r"(\d+)(?:\.\.(\d+))?(?:/(\d+))?", _ends, expression.replace(",,", ",?")), start)
    except OnCalendarError as error:
        raise FieldError(f"This is not a systemd calendar event: {str(error).lower()}.", REMEDY) from None
    return parsed, zoned[2] if zoned else None


def _ends(term: re.Match[str]) -> str:
    """A term as a list of two: its first value, and the last of its range or else its first repetition."""
    first, step = int(term[1]), int(term[3] or 0)
    if term[2]:
        return f"{first},{int(term[2]) - (int(term[2]) - first) % (step or 1)}"
    # Days after a `~` count back from the end of the month.
    is_backwards = "~" in term.string[: term.start()].rpartition(" ")[2]
    return f"{first},{max(first - step, 0) if is_backwards else first + step}"


def longest_gap(event: str) -> timedelta | None:
    """An upper bound on the time between two runs. None if it may be years, or the timer may never fire again."""
    try:
        parsed, every = parse(event)[0], parse("*:*")[0]
    except FieldError:
        return None
    for word, days in _DAYS_OF_SHORTHAND.items():
        if event.lower().startswith(word):
            return timedelta(days=days)
    month, day, weekday = parsed.months != every.months, parsed.days != every.days, parsed.weekdays != every.weekdays
    if parsed.years != every.years or (day and weekday) or (month and min(parsed.days) == 29):
        return None
    if month or day or weekday:
        return timedelta(days=366 if month else 62 if day else 7)
    return timedelta(hours=1 if parsed.hours == every.hours else 24)
