def readable(size: float) -> str:
    """A number of bytes, in the binary units that the settings use."""
    for unit, power in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size >= 2**power:
            return f"{size / 2**power:,.1f} {unit}"
    return f"{size:.0f} bytes"
