"""The libraries that are installed only on request."""


def needs_extra(feature: str, extra: str) -> str:
    """It gives no `pip install` of our name, which on PyPI is not ours."""
    return (
        f'{feature} needs the extra "{extra}". '
        f"Install Piecework again, with [{extra}] after the name of its wheel or folder."
    )
