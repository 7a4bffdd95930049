"""Finds a board's serial port, and opens it."""

import errno
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import serial
from serial.tools import list_ports
from serial.tools.list_ports_common import ListPortInfo

from microdeploy.device.line_errors import NoPortError, PortInUseError
from microdeploy.errors import DeviceError, InputError
from microdeploy.project.boards import Board

_WRITE_SECONDS = 2


def find_port(board: Board, probe: str | None = None) -> str:
    """The one port with the board's USB id. Among several, `probe` may name its serial number."""
    ports = sorted(list_ports.comports())
    emulate = " Or run it in QEMU with --emulate." if board.emulator else ""
    present = f"The serial ports are:\n{_listing(ports)}" if ports else "There is no serial port."
    if not board.serial.usb_ids:
        raise DeviceError(
            f"The serial port of {board.name} has no USB id to find it by. {present}",
            f"Name it with --port.{emulate}",
        )
    matches = [port for port in ports if _belongs_to(board, port)]
    # Windows may add a letter for the interface, and J-Link pads with zeros.
    matches = [port for port in matches if probe and probe in (port.serial_number or "")] or matches
    if not matches:
        raise NoPortError(
            f"No serial port of {board.name} was found (USB {', '.join(board.serial.usb_ids)}). "
            + present,
            f"Plug the board in, or name its port with --port.{emulate}",
        )
    if len(matches) > 1:
        message = f"Several serial ports could be {board.name}:\n{_listing(matches)}"
        raise DeviceError(message, "Choose one with --port.")
    return str(matches[0].device)


def open_port(url: str, baud: int) -> serial.Serial:
    try:
        port = serial.serial_for_url(url, baud, exclusive=True, do_not_open=True)
        if not url.startswith("rfc2217:"):
            port.write_timeout = _WRITE_SECONDS
        port.open()
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot use the port {url} at {baud} baud: {error}.") from error
    except OSError as error:
        raise _explain(url, error) from error
    return port


def _explain(url: str, error: OSError) -> DeviceError:
    text = str(error)
    # Windows denies access to a port that is open elsewhere.
    if error.errno in (errno.EBUSY, errno.EAGAIN) or "PermissionError" in text:
        return PortInUseError(
            f"The serial port {url} is busy: another program has it open.",
            "Close any serial monitor or terminal that uses it.",
        )
    if error.errno in (errno.EACCES, errno.EPERM):
        return PortInUseError(
            f"Permission to open the serial port {url} was denied.",
            f"Run `sudo usermod -aG {_group_of(url)} $USER`, then log in again.",
        )
    if error.errno in (errno.ENOENT, errno.ENXIO, errno.ENODEV) or "FileNotFoundError" in text:
        ports = sorted(list_ports.comports())
        hint = f"The serial ports are:\n{_listing(ports)}" if ports else "Plug the board in."
        return NoPortError(f"The serial port {url} does not exist.", hint)
    return NoPortError(f"Cannot open the serial port {url}: {error}.", "Check --port.")


def _group_of(path: str) -> str:
    with suppress(NotImplementedError, KeyError, OSError):
        if Path(path).stat().st_gid:
            return Path(path).group()
    return "dialout"


def _belongs_to(board: Board, port: ListPortInfo) -> bool:
    if port.vid is None or f"{port.vid:04x}:{port.pid:04x}" not in board.serial.usb_ids:
        return False
    # A location such as 1-2:1.0 ends in the interface, on the systems that tell.
    _, has_interface, tail = (port.location or "").partition(":")
    wanted = board.serial.usb_interface
    return wanted is None or not has_interface or tail.endswith(f".{wanted}")


def _listing(ports: Sequence[ListPortInfo]) -> str:
    return "\n".join(f"  {port.device}  {port.description}  {port.hwid}" for port in ports)
