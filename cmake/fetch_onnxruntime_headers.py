"""Puts ONNX Runtime's headers in the user's cache folder, unless they are there, and prints where they are.

No Python package has them, so they come from conda-forge's onnxruntime-cpp, through conda's client library py-rattler.
"""

import asyncio
import os
import shutil
import sys
import tempfile
from pathlib import Path

VERSION = "1.24.2"
TIME_LIMIT_SECONDS = 300


async def install(prefix: Path) -> None:
    import rattler

    # Headers suit every machine, so the package of one platform does.
    found = await rattler.Gateway(cache_dir=prefix / "index").query(
        ["conda-forge"], ["linux-64"], [f"onnxruntime-cpp =={VERSION} *_cpu"], recursive=False
    )
    records = [record for channel in found for record in channel]
    if not records:
        raise LookupError(f"conda-forge lists no onnxruntime-cpp {VERSION}")
    await rattler.install(records[:1], prefix / "files", cache_dir=prefix / "packages", show_progress=False)


def main() -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "smelt-dev"
    headers = cache / f"onnxruntime-{VERSION}"
    if not headers.is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            asyncio.run(asyncio.wait_for(install(Path(scratch)), TIME_LIMIT_SECONDS))
            copy = shutil.copytree(Path(scratch, "files/include/onnxruntime/core/session"), Path(scratch, "headers"))
            if not headers.is_dir():  # Another build may have been quicker.
                copy.rename(headers)
    print(headers, flush=True)


if __name__ == "__main__":
    try:
        main()
    except Exception as error:  # py-rattler's errors share no base class
        sys.exit(f"{type(error).__name__}: {error}")
