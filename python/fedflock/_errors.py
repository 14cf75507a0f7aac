"""The exceptions. Their messages are those of the command line."""


class Error(Exception):
    """Any failure of fedflock's."""


class BadInput(Error, ValueError):
    """A fault in what was given. The command line exits with status 2 for these."""


class ExportError(BadInput):
    """A module or a function that cannot become a graph."""


class RunFailed(Error, RuntimeError):
    """A run that could not start or go on."""


def error_for(status_code: int, message: str) -> Error:
    """By the codes that gRPC and the programs share."""
    invalid_argument, unauthenticated = 3, 16
    return (BadInput if status_code in (invalid_argument, unauthenticated) else RunFailed)(message)
