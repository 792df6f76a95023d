"""Stops runtimes from contacting their makers. It must act before they are imported."""

import os
import sys

HUB_ENVIRONMENT = {"HF_HUB_DISABLE_TELEMETRY": "1"}
ENVIRONMENT = {
    **HUB_ENVIRONMENT,
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
}


def silence_telemetry() -> None:
    os.environ.update(ENVIRONMENT)
    # Older releases ignore the variable; with the module blocked, OpenVINO uses its own stub.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
