"""Runs an engine over a Ray cluster: `map_batches` for Ray Data, and `application` for Ray Serve.

Both take an `Engine`, which travels to the workers, or the path of a saved one that every node can read. Either way a
worker compiles nothing, if its GPU is of the kind that the engine was built for.
"""

from .. import UsageError

try:
    import ray  # noqa: F401
except ModuleNotFoundError as error:
    raise UsageError("smelt.ray needs Ray: run `pip install 'smelt[ray]'`") from error

from ._data import map_batches
from ._serve import application

__all__ = ["application", "map_batches"]
