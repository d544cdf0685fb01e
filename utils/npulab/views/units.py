"""Times, sizes and long names, as short labels."""


def duration(us: float) -> str:
    return _scaled(us, 1000, ("µs", "ms", "s"))


def size(count: float) -> str:
    return _scaled(count, 1024, ("B", "KiB", "MiB", "GiB"))


def _scaled(value: float, step: int, units: tuple[str, ...]) -> str:
    power = sum(value >= step**above for above in range(1, len(units)))
    value /= step**power
    return f"{value:,.0f} {units[power]}" if value >= 100 else f"{value:.3g} {units[power]}"


def shorten(name: str, width: int) -> str:
    """One printable line. Kernel names differ at both ends, so the middle goes."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= width else f"{name[: width // 2 - 1]}...{name[2 - width // 2 :]}"
