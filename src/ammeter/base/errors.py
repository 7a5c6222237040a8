"""Errors that reach the user as one line, with no traceback."""


class UsageError(ValueError):
    """A wrong call, setting or input file. The message names the cause."""


class CannotImitate(RuntimeError):
    """The script needs something that the virtual GPU cannot provide, such as a custom CUDA kernel."""


class StopRun(BaseException):
    """Ends a checked script early. Not an `Exception`, so the script's own handlers let it pass."""


PEER_STOPPED = "Another rank has stopped."  # why a rank that waited for it stops too
