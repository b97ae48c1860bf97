"""How long to leave an agent alone before trying it again."""


def back_off_seconds(tries: int) -> float:
    return 0.1 * 4.0 ** (tries - 1)
