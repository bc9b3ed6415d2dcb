"""The results against their aims, as Markdown."""

from dataclasses import dataclass
from statistics import median

from benchmarks.versus.floors import floor_of
from benchmarks.versus.results import KEELWRIGHT, KUBEADM, SIDES

# Each with the largest share of kubeadm's time that meets the aim.
TIMED = {
    "create-staged": ("Create, artifacts on the hosts", 0.33),
    "create": ("Create, with delivery", 0.35),
    "swap": ("Swap a control-plane node", 0.6),
    "upgrade": ("Minor upgrade", 0.2),
}
WITNESSED = {"swap": "Swap", "upgrade": "Upgrade", "power-loss": "Power loss", "load": "Full CPU load"}
LONGEST_GAP, SHARE_OF_FAILURES = 1.5, 1 / 3
LEAST_ALLOWED_SECONDS, TIMES_A_LOGIN, TIMES_PYTHON = 1, 3, 10
# With less, the load was not full and a quiet cluster proves nothing.
LEAST_BUSY_SHARE = 0.95
_FAILOVERS = {"vipMoves": "VIP moves", "elections": "etcd elections", "restartedUnits": "units restarted"}
_SEEN = {
    "failed": ("Failed", ""),
    "idleCloseRaces": ("Of them idle-close races", ""),
    "deferred": ("Deferred", ""),
    "lost": ("Lost", ""),
    "longestGapSeconds": ("Longest gap", " s"),
    "slowestSeconds": ("Slowest request", " s"),
    "longestStallSeconds": ("Witness stalled", " s"),
    "troubles": ("Witness's troubles", ""),
}


@dataclass(frozen=True)
class Row:
    title: str
    ours: str
    theirs: str
    ratio: float | None
    aim: str
    # None while a figure is missing.
    is_met: bool | None


def rows(results):
    for operation, (title, aim) in TIMED.items():
        yield _share(results, title, operation, "seconds", aim, " s")
    for operation in ("swap", "upgrade"):
        yield _limit(results, f"Failed requests in the {operation}", operation, "failed", 0, "")
        yield _limit(results, f"Deferred answers during the {operation}", operation, "deferred", 0, "")
    yield _limit(results, "Power loss: longest write gap", "power-loss", "longestGapSeconds", LONGEST_GAP, " s")
    yield _share(results, "Power loss: failed requests", "power-loss", "failed", SHARE_OF_FAILURES, "")
    yield _failovers(results)
    yield from (_idle_command(results, command) for command in ("plan", "status"))
    yield _help(results)


def markdown(results):
    verdicts = {True: "met", False: "**missed**", None: "not measured"}
    aims = [
        (row.title, row.ours, row.theirs, _ratio_text(row.ratio), row.aim, verdicts[row.is_met])
        for row in rows(results)
    ]
    seen = [
        (f"{title}, {side}", *(spread(results.values(side, operation, key), unit) for key, (_, unit) in _SEEN.items()))
        for operation, title in WITNESSED.items()
        for side in SIDES
        if results.values(side, operation, "failed")
    ]
    parts = [_table(("Median (range; runs)", "Keelwright", "kubeadm", "Ratio", "Aim", "Verdict"), aims)]
    if seen:
        parts.append(_table(("What the witness saw", *(title for title, _ in _SEEN.values())), seen))
    if starts := [each.figures for each in results.measurements if each.operation == "floor"]:
        floors = [
            (title, spread([floor_of(name, each) for each in starts], " s")) for name, (title, _) in TIMED.items()
        ]
        floors += [(f"One start: {name}", spread([each[name] for each in starts], " s")) for name in starts[0]]
        parts.append(_table(("Floor", "Time"), floors))
    commits = dict.fromkeys(each.commit for each in results.measurements if each.side == KEELWRIGHT and each.commit)
    if commits:
        parts.append(f"Keelwright was at {', '.join(commits)}.")
    return "\n\n".join(parts) + "\n"


def ratio(ours, theirs):
    """Of the medians."""
    return median(ours) / median(theirs) if ours and theirs and median(theirs) else None


def spread(values, unit):
    if not values:
        return ""
    span = f"{_number(min(values))} to {_number(max(values))}; " if min(values) != max(values) else ""
    return f"{_number(median(values))}{unit} ({span}{len(values)})"


def _share(results, title, operation, figure, aim, unit):
    ours, theirs = (results.values(side, operation, figure) for side in SIDES)
    is_met = median(ours) <= aim * median(theirs) if ours and theirs else None
    return Row(title, spread(ours, unit), spread(theirs, unit), ratio(ours, theirs), f"{aim:.2f}", is_met)


def _limit(results, title, operation, figure, limit, unit):
    ours, theirs = (results.values(side, operation, figure) for side in (KEELWRIGHT, KUBEADM))
    is_met = max(ours) <= limit if ours else None
    return Row(title, spread(ours, unit), spread(theirs, unit), None, f"{limit}{unit} in every run", is_met)


def _failovers(results):
    title, busy = "False failovers under full CPU load", results.values(KEELWRIGHT, "load", "busyShare")
    if not busy:
        return Row(title, "", "", None, "0", None)
    counts = {name: sum(results.values(KEELWRIGHT, "load", key)) for key, name in _FAILOVERS.items()}
    minutes = sum(results.values(KEELWRIGHT, "load", "seconds")) / 60
    output = ", ".join(f"{count:g} {name}" for name, count in counts.items())
    is_met = False if any(counts.values()) else (min(busy) >= LEAST_BUSY_SHARE or None)
    return Row(title, f"{output} in {minutes:.0f} min, {min(busy):.0%} busy", "", None, "0", is_met)


def _idle_command(results, command):
    title = f"`{command}` with nothing to do"
    ours, ssh, python = (results.values(KEELWRIGHT, "plan-status", key) for key in (command, "ssh", "python"))
    if not ours:
        return Row(title, "", "", None, f"{TIMES_A_LOGIN} x ssh + Python, or {LEAST_ALLOWED_SECONDS} s", None)
    limit = max(LEAST_ALLOWED_SECONDS, TIMES_A_LOGIN * median(ssh) + median(python))
    aim = f"{_number(limit)} s; ssh takes {_number(median(ssh))} s and Python {_number(median(python))} s"
    return Row(title, spread(ours, " s"), "", None, aim, median(ours) <= limit)


def _help(results):
    ours, python = (results.values(KEELWRIGHT, "help", key) for key in ("help", "python"))
    aim = f"{TIMES_PYTHON} x `python -c pass`" + (f", which takes {_number(median(python))} s" if python else "")
    times = ratio(ours, python)
    return Row("`--help`", spread(ours, " s"), "", times, aim, None if times is None else times <= TIMES_PYTHON)


def _number(value):
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _ratio_text(value):
    return "" if value is None else f"{value:.2f}"


def _table(heads, lines):
    texts = ["| " + " | ".join(line) + " |" for line in (heads, *lines)]
    return "\n".join((texts[0], "|---" * len(heads) + "|", *texts[1:]))
