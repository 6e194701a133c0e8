"""Kafka's failures, in words for an operator."""

from aiokafka import errors

from pipeline.errors import Failure


class Unavailable(Failure):
    """Kafka did not answer, or not yet. Trying again may help."""


class Refused(Failure):
    """Kafka said no: to the credentials, the certificate or a permission."""


class RecordRefused(Refused):
    """Kafka took all the records of a send but some. `reasons` has their indexes."""

    def __init__(self, message: str, reasons: dict[int, str]) -> None:
        super().__init__(message)
        self.reasons = reasons


CLIENT_ERRORS = (errors.KafkaError, OSError, TimeoutError)


def explain(error: BaseException, doing: str) -> Unavailable | Refused:
    """Turns one of `CLIENT_ERRORS` into one line. `doing` completes "cannot ...", as in "read topic x"."""
    name = type(error).__name__
    if "AuthorizationFailed" in name:
        return Refused(f"cannot {doing}: this Kafka user lacks the permission")
    return Unavailable(f"cannot {doing}: {str(error) or name}")
