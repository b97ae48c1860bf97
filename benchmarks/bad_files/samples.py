"""The sound files that the damaged ones are made from."""

from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from piecework_adapters.connectors import documents

#: Of a corpus, larger files are left out: a case takes time in proportion.
_CORPUS_FILE_BYTES = 20_000
_OF_THE_PRODUCT = {
    "workflow": "examples/samples/operations-check.yaml",
    "dictionary": "rules/starter/files.yaml",
}


class Sample(NamedTuple):
    #: "manifest", "workflow", "dictionary", or a kind of import.
    kind: str
    content: bytes
    value: Any


def samples(corpus: Path | None = None) -> list[Sample]:
    """A corpus has a folder for each kind of import."""
    own = sorted(Path(__file__).with_name("sound").iterdir())
    found = [(file.stem, file.read_bytes()) for file in own]
    found += [(k, files("piecework").joinpath(v).read_bytes()) for k, v in _OF_THE_PRODUCT.items()]
    found += [
        (file.parent.name, file.read_bytes())
        for file in (sorted(corpus.glob("*/*")) if corpus else ())
        if file.stat().st_size <= _CORPUS_FILE_BYTES
    ]
    return [Sample(name.partition("-")[0], data, documents.parse(data)) for name, data in found]
