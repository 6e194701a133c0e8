"""Failures that a user can act on."""


class Failure(Exception):
    """The message names the cause in words for an operator. Commands print it and exit."""

    exit_code = 1


class UsageFailure(Failure):
    """The settings or a rule file are wrong, so trying again cannot help."""

    exit_code = 2
