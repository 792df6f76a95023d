"""Writes data to stdout and messages to stderr, whatever they are connected to."""

import json
import os
import shutil
import sys
from typing import TextIO

import msgspec

from flopwatt.output.document import Document, Tone
from flopwatt.output.escape import plain
from flopwatt.output.markdown import to_markdown
from flopwatt.output.text import lay_out, to_text
from flopwatt.schema.errors import UserError
from flopwatt.schema.spool import unspooled

_STYLES: dict[Tone, str] = {
    "": "",
    "heading": "bold",
    "quiet": "dim",
    "good": "green",
    "warning": "yellow",
    "bad": "red",
}
# Each replacement is one character wide, so that columns stay aligned.
_ASCII = str.maketrans("µ–×±", "u-x~")
# Prose is hard to read in longer lines.
_MAX_WIDTH = 100


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def encodable(text: str, stream: TextIO) -> str:
    """`text`, with replacements for the characters that the stream cannot encode."""
    encoding = stream.encoding or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        return text.translate(_ASCII).encode(encoding, "backslashreplace").decode(encoding)
    return text


def say(*lines: str) -> None:
    """Tell the user something, on stderr. A failure to write it is ignored."""
    _write(sys.stderr, "".join(f"{plain(line)}\n" for line in lines))


def print_data(data: str | bytes) -> None:
    """Write to stdout. It is not an error if the reader closes the pipe, as `head` does.

    Control characters in text are escaped here, whichever view made it. Bytes are a file's content.
    """
    if isinstance(data, str):
        data = "\n".join(map(plain, data.split("\n")))
    error = _write(sys.stdout, data)
    if error is not None and not isinstance(error, BrokenPipeError):
        raise UserError(
            f"Cannot write the output: {error.strerror}.", "Send it somewhere that has room."
        )


def print_json(value: object) -> None:
    # The standard encoder escapes all but ASCII, which suits every stream.
    print_data(json.dumps(msgspec.to_builtins(value, enc_hook=unspooled), indent=2) + "\n")


def print_document(document: Document, *, markdown: bool = False) -> None:
    if markdown:
        print_data(to_markdown(document))
    elif is_terminal(sys.stdout):
        from rich.console import Console

        console = Console(file=sys.stdout)
        for text, tone in lay_out(document, min(shutil.get_terminal_size().columns, _MAX_WIDTH)):
            console.out(encodable(text, sys.stdout), style=_STYLES[tone], highlight=False)
    else:
        print_data(to_text(document))


def _write(stream: TextIO | None, data: str | bytes) -> OSError | None:
    if stream is None:
        return None
    try:
        if isinstance(data, bytes):
            stream.buffer.write(data)
        else:
            stream.write(encodable(data, stream))
        stream.flush()
    except OSError as error:
        # Otherwise Python would flush the stream again at exit, and print an error.
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), stream.fileno())
        return error
    return None
