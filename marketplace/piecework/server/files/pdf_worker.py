"""A worker process that reads a PDF from its input, and writes its first page as a PNG.

The kernel limits its CPU time and its memory, and lets it write to no file.
"""

import resource
import sys

from piecework_schemas import limits

_LONGER_SIDE_PIXELS = 1_200


def _main() -> None:
    import pypdfium2  # type: ignore[import-untyped]

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (limits.PDF_PREVIEW_SECONDS,) * 2)
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (limits.PDF_PREVIEW_MEMORY_BYTES,) * 2)
    page = pypdfium2.PdfDocument(sys.stdin.buffer.read())[0]
    picture = page.render(scale=_LONGER_SIDE_PIXELS / max(page.get_size())).to_pil()
    picture.save(sys.stdout.buffer, "PNG")


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    _main()
