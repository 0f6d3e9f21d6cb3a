"""Medians of the rounds, in Markdown."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median

from bench.contenders import TIDEMARK
from bench.timing import Round, Sample
from bench.workloads import Workload

MIB = 1 << 20
# What Tidemark cannot be expected to beat. One that names a sink is only for that sink.
LIMITS = ("reading", "one compare")


def beside_peers(rounds: list[Round]) -> str:
    """The times, and Tidemark's ratio to each other contender."""
    seconds = {name: median(samples[name].timing.seconds for samples in rounds) for name in rounds[0]}
    own = [name for name in seconds if name.startswith(TIDEMARK)]
    lines = [_times(rounds, {}), ""]
    for name in own:
        ratios = []
        for other in seconds:
            if not other.startswith((TIDEMARK, *LIMITS)):
                ratios.append(f"{seconds[other] / seconds[name]:.2f}x the speed of {other}")
            elif other not in own and (" with " not in other or other.endswith(name.split()[-1])):
                ratios.append(f"{seconds[name] / seconds[other]:.2f}x the time of {other.split(' with ')[0]}")
        if ratios:
            lines.append(f"- {name}: {'; '.join(ratios)}")
    return "\n".join(lines)


def as_rate(rounds: list[Round], workload: Workload) -> str:
    is_backlog = workload.changes and workload.name != "compare"
    heading, count = ("Changes/s", workload.changes) if is_backlog else ("Rows/s", workload.rows)
    return _times(rounds, {heading: lambda seconds: f"{count / seconds:,.0f}"})


def medians(headings: Sequence[str], found: Mapping[str, Sequence[Sequence[float | None]]], digits: int) -> str:
    """`found` has each contender's rounds, with a figure for each heading."""
    rows = ((name, *(_middle(it, digits=digits) for it in zip(*found[name], strict=True))) for name in found)
    return _table(("", *headings), *rows)


def _table(*rows: Sequence[str]) -> str:
    """The first row has the headings, and the first column the names."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [[name.ljust(widths[0]), *map(str.rjust, figures, widths[1:], strict=True)] for name, *figures in rows]
    lines.insert(1, ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _middle(values: Iterable[float | None], unit: float = 1, digits: int = 2) -> str:
    known = [value for value in values if value is not None]
    return f"{median(known) / unit:,.{digits}f}" if known else "-"


def _times(rounds: list[Round], speeds: dict[str, Callable[[float], str]]) -> str:
    headings = ("", "Seconds", "Range", *speeds, "Own CPU s", "Source CPU s", "Sink CPU s", "Peak MiB")
    return _table(headings, *(_row(name, [it[name] for it in rounds], speeds.values()) for name in rounds[0]))


def _row(name: str, samples: list[Sample], speeds: Iterable[Callable[[float], str]]) -> tuple[str, ...]:
    seconds = [sample.timing.seconds for sample in samples]
    return (
        name,
        _middle(seconds),
        f"{min(seconds):.2f}-{max(seconds):.2f}",
        *(speed(median(seconds)) for speed in speeds),
        _middle(sample.timing.own_cpu_seconds for sample in samples),
        _middle(sample.source_cpu_seconds for sample in samples),
        _middle(sample.sink_cpu_seconds for sample in samples),
        _middle((sample.timing.peak_bytes for sample in samples), unit=MIB, digits=0),
    )
