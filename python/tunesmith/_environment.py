"""ONNX Runtime's queries and switches for the whole process."""

import logging

from tunesmith._notices import logger

CPU_PROVIDER = "CPUExecutionProvider"
# The release of ONNX Runtime whose interface is followed.
API_VERSION = "1.32.0"

# ONNX Runtime's severities, from 0.
_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)


def get_available_providers() -> list[str]:
    """Lists only ONNX Runtime's CPU provider, under whose name Tunesmith runs."""
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return get_available_providers()


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    """The release of ONNX Runtime whose interface is followed."""
    return API_VERSION


def set_default_logger_severity(severity: int) -> None:
    """Sets the level of the `tunesmith` logger, from 0 for everything to 4 for nothing."""
    logger.setLevel(_LEVELS[min(max(severity, 0), len(_LEVELS) - 1)])


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect, since there are no verbose messages."""


def enable_telemetry_events() -> None:
    """Has no effect, since there is no telemetry."""


def disable_telemetry_events() -> None:
    """Has no effect, since there is no telemetry."""


def preload_dlls(*arguments: object, **keywords: object) -> None:
    """Has no effect, since a GPU's libraries are loaded when a session asks for them."""
