"""The cause of a failed call in plain words, for messages that users read."""

import os
import ssl
import subprocess


def system_cause(error: BaseException | None) -> str | None:
    """What the system said, such as "Connection refused", under the libraries' own wrappings."""
    found = None
    while error:
        if isinstance(error, ssl.SSLError):  # Its number is OpenSSL's, and not the system's.
            reason = getattr(error, "verify_message", None) or getattr(error, "reason", None)
            found = f"TLS failed: {reason.replace('_', ' ')}" if reason else "TLS failed"
        elif isinstance(error, OSError) and error.errno:
            # A failed look-up of a name has a negative number.
            found = os.strerror(error.errno) if error.errno > 0 else error.strerror
        elif isinstance(error, subprocess.TimeoutExpired):
            found = f"it took more than {error.timeout:g} s"
        error = _wrapped_by(error)
    return found


def _wrapped_by(error: BaseException) -> BaseException | None:
    if isinstance(error, ExceptionGroup):
        return error.exceptions[0]
    # httpcore raises its errors again `from None`, which leaves their cause only as the context.
    return error.__cause__ or (error.__context__ if error.__suppress_context__ else None)
