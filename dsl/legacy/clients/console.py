"""Runs a script from a file, a pipe or a keyboard, and makes sure that bad news reaches the user.

Each client watches for trouble in its own way. matjags and Trinity hide our output unless the exit status is
not 0. R2OpenBUGS ignores the status and sends standard output to a file, so that only standard error is seen.
runjags searches both streams for certain words. So bad news takes all of these roads. Good news must avoid
the words "error", "failed", "failure" and "can't", and so it never repeats a file's name.
"""

import io
import os
import sys
import warnings
from collections.abc import Iterator
from importlib.metadata import version
from typing import Protocol

from dsl.grammar.errors import Error, Source
from dsl.grammar.files import decode, read_text

FAULT, NOT_CONVERGED, INTERRUPTED = 1, 3, 130  # exit statuses, as those of `dsl sample`
ACCEPT_UNCONVERGED = "DSL_ACCEPT_UNCONVERGED"


class Quit(Exception):
    """The script has said to stop."""


class Console:
    def __init__(self) -> None:
        self.log: list[str] = []
        self.has_unconverged_fit = False

    def say(self, text: str) -> None:
        self.log.append(text)
        print(text, flush=True)

    def complain(self, text: str) -> None:
        self.say(text)
        if not _is_one_stream():
            print(text, file=sys.stderr, flush=True)

    def warn(self, text: object) -> None:
        self.complain(f"WARNING: {text}")


class Interpreter(Protocol):
    console: Console

    def run(self, script: Source) -> None: ...

    def close(self) -> None: ...


def release() -> str:
    return f"dsl {version('dsl')}"


def serve(interpreter: Interpreter, banner: str, script: str | None) -> int:
    """Run the script at a path, or else the one on standard input, and return the exit status."""
    console = interpreter.console
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a Greek name must not end a run on Windows
            stream.reconfigure(errors="backslashreplace")
    console.say(banner)
    is_typed = script is None and sys.stdin.isatty()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: console.warn(message)
            if is_typed:
                _converse(interpreter)
            else:
                interpreter.run(Source(script, read_text(script)) if script else _piped_script())
    except Quit:
        pass
    except (Error, OSError) as fault:
        console.complain(f"RUNTIME ERROR: {fault}")
        return FAULT
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        interpreter.close()
    is_accepted = os.environ.get(ACCEPT_UNCONVERGED) == "1"
    return NOT_CONVERGED if console.has_unconverged_fit and not is_accepted else 0


def _piped_script() -> Source:
    return Source("the script", decode(sys.stdin.buffer.read(), "the script"))


def _converse(interpreter: Interpreter) -> None:
    """At a keyboard, a mistake does not end the session."""
    for line in _typed_lines():
        try:
            interpreter.run(Source("the command", line))
        except Error as fault:
            interpreter.console.complain(f"RUNTIME ERROR: {fault}")


def _typed_lines() -> Iterator[str]:
    while True:
        try:
            yield input(". ")
        except EOFError:
            return


def _is_one_stream() -> bool:
    try:
        return os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    except OSError:
        return False
