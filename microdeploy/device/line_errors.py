"""The ways in which a serial line fails, each with its own message."""

from microdeploy.device.protocol import Kind, encode_request
from microdeploy.errors import DeviceError


class NoPortError(DeviceError):
    """The port is not there, and may appear once the board has firmware."""


class PortInUseError(DeviceError):
    """Another program has the port, or this user may not open it."""


class StaleFirmwareError(DeviceError):
    """The device answers, but for another model or protocol."""


class BaudError(DeviceError):
    def __init__(self, wanted: int, found: int) -> None:
        super().__init__(
            f"The baud rate is wrong: the device answers at {found}, not at {wanted}.",
            f"Pass --baud {found}, or flash the firmware again.",
        )


class UnpluggedError(DeviceError):
    def __init__(self, port: str, cause: OSError) -> None:
        super().__init__(
            f"The serial port {port} was disconnected ({cause}).",
            "Check that the cable is not unplugged, and that the board has power.",
        )


class RestartError(DeviceError):
    def __init__(self) -> None:
        super().__init__(
            "The device restarted in the middle of the work, and lost its inputs and state.",
            "Check its power supply and any watchdog.",
        )


class SilenceError(DeviceError):
    """No valid reply came. What came instead says why."""

    def __init__(self, kind: Kind, seconds: float, heard: bytes, baud: int) -> None:
        printable = sum(32 <= byte < 127 or byte in b"\r\n\t\x1b" for byte in heard)
        if kind == Kind.RUN:
            cause, hint = "", "If the model is that slow, allow more time with --timeout."
        elif not heard:
            cause = " The port is silent."
            hint = "Check that the board has power and runs the host-driven firmware, and that TX "
            hint += "and RX are crossed."
        elif kind != Kind.HELLO:
            cause = " The line loses or changes too many bytes."
            hint = "Check the cable and its ground, or take a lower rate with --baud."
        elif encode_request(Kind.HELLO, 0)[:3] in heard:
            cause = " The port echoes what it is sent."
            hint = "Check that TX is not joined to RX, and that no shell runs on the board."
        elif printable > 0.9 * len(heard):
            cause = f" It prints text: {heard.decode(errors='replace').strip()[:80]!r}."
            hint = "It runs other firmware. Flash the host-driven application."
        else:
            cause = f" It sends garbage, as at a baud rate other than {baud}."
            hint = "Pass the firmware's rate with --baud, and check the board's clock."
        message = f"The device did not answer {kind.name} within {seconds:.3g} seconds.{cause}"
        super().__init__(message, hint)
