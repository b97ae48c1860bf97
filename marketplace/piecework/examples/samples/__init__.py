"""Invented data to try the examples on, and the commands that do."""

import json
import os
import shlex
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from pathlib import Path
from typing import Any

#: Within the folder of samples: the root of the operations check.
SERVICES = "services"
STORY = (
    "The tide mill at Saltcote ground its first flour in ninety years on Saturday.\n"
    "Volunteers spent six years rebuilding its wheel, its sluice and its pond. "
    "The mill can turn for five hours on each tide, and will sell its flour at the gate."
)
LANTERN = {
    "product_title": "Glowmoth Camping Lantern",
    "product_features": ["Runs for 60 hours on low", "Weighs 240 g", "Rainproof to IPX4"],
}
_RIVALS = ("inkwren", "jotharbor", "mossleaf", "tackfinch")
_LABEL = "INFO This log is invented sample data."
_LOGS = {
    "shop/app.log": ["INFO Started", "WARNING A search took 1200 ms", "INFO Order 8841 paid"],
    "mailer/app.log": [
        *(f"ERROR Message {7100 + n} not sent: connection refused" for n in range(12)),
        "CRITICAL The queue has stopped: the relay is unreachable",
    ],
}
_OLD_LOGS = ("shop/app.log.1", "shop/app.log.2", "mailer/app.log.1")
_OLD_LINES = 25_000


def rival_pages() -> list[str]:
    return [_read(f"rival-{name}.html") for name in _RIVALS]


def products() -> list[dict[str, Any]]:
    return list(json.loads(_read("products.json")))


def analysis() -> dict[str, Any]:
    """An analysis of two invented competitors, by field."""
    prices, features = {"Inkwren": 6, "Mossleaf": 9}, ["Offline editing"]
    offers = {name: {"price": price, "currency": "USD"} for name, price in prices.items()}
    return {
        "competitor_profiles": [
            {"name": name, "offers": [offer], "features": features}
            for name, offer in offers.items()
        ],
        "competitor_comparison": {
            "entry_prices": [{"rival": name, "offer": offer} for name, offer in offers.items()],
            "features": [{"name": name, "rivals": list(offers)} for name in features],
        },
        "key_findings": ["Inkwren is the cheaper of the two."],
        "recommendations": ["Offer offline editing, as both rivals do."],
    }


def write_samples(folder: Path, now: datetime) -> None:
    """Writes the samples. Existing files are kept, since their owner may have changed them."""
    texts = {"rivals.json": json.dumps(rival_pages(), indent=2)}
    texts |= {n: _read(n) for n in ("products.json", "questions.json", "operations-check.yaml")}
    folder.mkdir(exist_ok=True)
    for name, text in texts.items():
        if not (folder / name).exists():
            (folder / name).write_text(text, encoding="utf-8")
    if not (folder / SERVICES).exists():
        _write_services(folder / SERVICES, now)


def commands(folder: Path) -> dict[str, str]:
    """Commands that run the examples, by their titles."""

    def path(name: str) -> str:
        return shlex.quote(str(folder / name))

    return {
        "A competitor report": f"piecework want report_pdf_file pages_html=@{path('rivals.json')}",
        "A product listing": (
            "piecework want product_copy banner_file buyer_answers currency_code=USD "
            f"product_candidates=@{path('products.json')} buyer_questions=@{path('questions.json')}"
        ),
        "An operations check": (
            f"piecework workflow {path('operations-check.yaml')} folder_path=mailer"
        ),
        "A regular expression, which is free unless it passes a checker": (
            'piecework call regex.write matching_texts=\'["INV-2041", "INV-7"]\' '
            "non_matching_texts='[\"ORD-2041\"]'"
        ),
        "A shop's chat": (
            'piecework call shop.chat message="2018 Toyota Camry" --conversation first'
        ),
    }


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _write_services(root: Path, now: datetime) -> None:
    for name, lines in _LOGS.items():
        _write_log(root / name, lines, now)
    served = [f"INFO Request {number} was served" for number in range(_OLD_LINES)]
    for days, name in enumerate(_OLD_LOGS, 1):
        _write_log(root / name, served, now - timedelta(days=days))


def _write_log(path: Path, lines: list[str], written_at: datetime) -> None:
    stamp = f"{written_at.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{stamp} {line}\n" for line in [_LABEL, *lines]), encoding="utf-8")
    os.utime(path, (written_at.timestamp(),) * 2)
