"""The one table that every part prints. A share or a ratio over 1 is always in moat's favour."""

from dataclasses import dataclass

TIME_UNITS = "us", "ms", "s"
WIDTHS = 58, 15, 9, 6, 34, 7, 15, 0


@dataclass(frozen=True)
class Peer:
    name: str
    value: float  # in the row's unit
    published: bool = False  # rather than measured in this run


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"


def print_cells(*cells: str) -> None:
    print(" ".join(cell.ljust(width) for cell, width in zip(cells, WIDTHS)).rstrip(), flush=True)


def heading(title: str) -> None:
    print()
    print_cells(title, "moat", "Floor", "Share", "Peer", "Ratio", "Target")


def row(
    work: str,
    value: float,
    unit: str,
    *,
    floor: float | None = None,
    peer: Peer | None = None,
    target: float | None = None,
    note: str = "",
) -> None:
    """For a rate, `floor` is its ceiling. Less is better for any time."""
    falls = unit in TIME_UNITS

    def lead_over(other: float) -> float:
        return other / value if falls else value / other

    def meets(bound: float) -> bool:
        return value <= bound if falls else value >= bound

    print_cells(
        work,
        f"{figure(value)} {unit}",
        figure(floor) if floor else "",
        f"{lead_over(floor):.0%}" if floor else "",
        f"{peer.name} {figure(peer.value)}{', published' if peer.published else ''}" if peer else "",
        f"{lead_over(peer.value):.2f}x" if peer else "",
        f"{figure(target)}, {'met' if meets(target) else 'NOT MET'}" if target else "",
        note,
    )
