"""The errors, one class for each `ErrorKind` of the C++ library."""


class Error(Exception):
    """Every failure. The message says what was wrong, where, and what to do."""


class UsageError(Error):
    """A wrong option or call."""


class FileError(Error):
    """A file cannot be read or written, or is not what it should be."""


class ModelError(Error):
    """The model breaks ONNX's rules."""


class UnsupportedError(Error):
    """The request is valid, but Smelt cannot do it."""


class InputError(Error):
    """The feeds of a run are wrong. The engine stays usable."""


class DeviceError(Error):
    """The GPU, its driver or its compiler failed or is missing, or memory ran out."""


class OutOfMemoryError(DeviceError):
    """Memory ran out, on the host or the GPU, or would pass its cap. The engine stays usable."""


class CancelledError(Error):
    """The caller asked to stop. The engine stays usable. Ctrl-C raises `KeyboardInterrupt` instead."""


class InternalError(Error):
    """A fault in Smelt."""


# Tracebacks then show the names that users import.
for _class in (Error, OutOfMemoryError, *Error.__subclasses__()):
    _class.__module__ = "smelt"
