"""The medians as one SVG file, for the README."""

from statistics import median

from benchmarks.versus.results import SIDES
from benchmarks.versus.summary import TIMED, WITNESSED

# It cannot know the page's background, so it has none, and these have a contrast above 4 on white and on near-black.
_TEXT, _COLOURS = "#737c86", ("#2f7fe0", "#737c86")
_NAMES = ("Keelwright", "kubeadm")
_WIDTH, _ROW, _BAR, _TOP = 760, 58, 12, 66


def chart(results):
    """None until both sides have a figure for one operation."""
    times = _pairs(results, {operation: title for operation, (title, _) in TIMED.items()}, "seconds")
    failures = _pairs(results, WITNESSED, "failed")
    if not (times or failures):
        return None
    height = _TOP + _ROW * max(len(times), len(failures)) - 8
    parts = [*_panel(0, 380, "Time", times, " s"), *_panel(480, 230, "Failed requests", failures, "")]
    for x, name, colour in zip((0, 110), _NAMES, _COLOURS, strict=True):
        parts += [_bar(x, 5, _BAR, colour), _text(x + 18, 15, name, colour, bold=True)]
    parts.append(_text(240, 15, "Medians on three control-plane nodes and a worker. Shorter is better."))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}" '
        'role="img" font-family="system-ui, Segoe UI, Helvetica, Arial, sans-serif" font-size="13">\n'
        "<title>Keelwright against kubeadm: time and failed requests</title>\n" + "\n".join(parts) + "\n</svg>\n"
    )


def _pairs(results, titles, figure):
    values = {title: [results.values(side, operation, figure) for side in SIDES] for operation, title in titles.items()}
    return {title: [median(each) for each in pair] for title, pair in values.items() if all(pair)}


def _panel(x, longest, heading, pairs, unit):
    if not pairs:
        return
    scale = longest / (max(map(max, pairs.values())) or 1)
    yield _text(x, _TOP - 16, heading, bold=True, size=15)
    for row, (title, pair) in enumerate(pairs.items()):
        y = _TOP + row * _ROW
        yield _text(x, y + 8, title)
        for place, (value, colour) in enumerate(zip(pair, _COLOURS, strict=True)):
            top, length = y + 15 + place * (_BAR + 3), value * scale
            yield _bar(x, top, length, colour)
            yield _text(x + length + 6 * bool(length), top + 10.5, f"{value:.0f}{unit}", colour, bold=place == 0)


def _bar(x, y, length, colour):
    return f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{_BAR}" rx="2" fill="{colour}"/>'


def _text(x, y, words, colour=_TEXT, bold=False, size=None):
    style = ' font-weight="600"' * bold + f' font-size="{size}"' * bool(size)
    return f'<text x="{x:.1f}" y="{y}" fill="{colour}"{style}>{words}</text>'
