"""Routes, pages and gateways call operations, and leave the database to them."""

import re
from pathlib import Path

import pytest

import piecework.server

DATABASE_USE = re.compile(
    r"\.(connection|transaction)\(|\bcache\.change\(|^\s*(from|import) (sqlalchemy|asyncpg)\b"
)


@pytest.mark.parametrize("part", ["api", "gateways", "http", "web"])
def test_no_connection_is_opened(part):
    paths = sorted((Path(piecework.server.__file__).parent / part).rglob("*.py"))
    lines = [(path, line) for path in paths for line in path.read_text("utf-8").splitlines()]
    assert lines
    assert [f"{path}: {line.strip()}" for path, line in lines if DATABASE_USE.search(line)] == []
