"""Compression of tasks' states, by Zstandard with a dictionary.

A plain call's state is mostly keys and timestamps, and too short to compress without one. The
dictionary was trained on such states, with random names, prices and dates. Stored states need it,
so it never changes. A field that it lacks only takes more room.
"""

import threading
from functools import cache
from importlib import resources

import zstandard

from piecework_schemas import limits

_SHORT_BYTES = 16 * limits.KIB
_FORMAT = zstandard.FORMAT_ZSTD1_MAGICLESS


def compress(json: bytes, *, is_final: bool = True) -> bytes:
    """A text that will soon be replaced gets the quickest level, and so does a long one."""
    is_short = len(json) <= _SHORT_BYTES
    level = 5 if is_final and is_short else 1
    usual_bytes = 2 * limits.KIB if is_short else limits.MIB
    return _compressor(threading.get_ident(), level, usual_bytes).compress(json)


def decompress(stored: bytes) -> bytes:
    return _decompressor(threading.get_ident()).decompress(stored)


def _dictionary() -> zstandard.ZstdCompressionDict:
    trained = resources.files(__package__).joinpath("states.zdict")
    return zstandard.ZstdCompressionDict(trained.read_bytes())


@cache
def _compressor(_thread: int, level: int, usual_bytes: int) -> zstandard.ZstdCompressor:
    """Threads may not share one."""
    dictionary = _dictionary()
    parameters = zstandard.ZstdCompressionParameters.from_level(
        level,
        source_size=usual_bytes,
        dict_size=len(dictionary),
        format=_FORMAT,
        write_dict_id=False,
    )
    dictionary.precompute_compress(compression_params=parameters)
    return zstandard.ZstdCompressor(dict_data=dictionary, compression_params=parameters)


@cache
def _decompressor(_thread: int) -> zstandard.ZstdDecompressor:
    return zstandard.ZstdDecompressor(_dictionary(), format=_FORMAT)
