"""Takes the server's folders and the workers' logs out of what goes to a caller who is no admin."""

import copy
import re
from pathlib import PureWindowsPath

from gateway.access.caller import Caller
from gateway.chat.errors import GatewayError
from gateway.chat.request import Json

# A folder's name may hold spaces, so the match runs on to the last slash that follows a word.
# It may take a few words too many. URLs and the routes under /v1 are left alone.
FOLDERS = re.compile(r"""(?<![\w:/.~])~?/(?!v1/)(?:[^/]*[^/\s'"`~]/+)+""")
PATH_KEYS = ("model_path", "quantize.imatrix.file", "quantize.imatrix.dataset")
WHERE_THE_REST_IS = "The gateway's log has the details, and an admin sees them here."


def cause_for(caller: Caller, cause: str) -> str:
    """Why a model cannot answer. Only an admin gets more than the first line: a worker's log."""
    if caller.admin:
        return cause
    first_line, _, log = cause.partition("\n")
    shown = FOLDERS.sub(".../", first_line)
    return f"{shown.rstrip(':. ')}. {WHERE_THE_REST_IS}" if log else shown


def error_for(caller: Caller, error: GatewayError) -> GatewayError:
    """An error below 500 is about the caller's own request, and stays as it is."""
    if error.status < 500:
        return error
    shown = copy.copy(error)
    shown.message = cause_for(caller, error.message)
    shown.args = (shown.message,)
    return shown


def properties_for(caller: Caller, properties: Json) -> Json:
    """A worker's /props or a model's metadata, with each path cut down to its file's name."""
    if caller.admin:
        return properties
    # With `connect_code`, a client could reach llama-server around the gateway.
    shown = {key: value for key, value in properties.items() if key != "connect_code"}
    # Some builds of llama-server also use the model's path as its alias.
    paths = [path for key in PATH_KEYS if (path := shown.get(key)) and isinstance(path, str)]
    # A Windows path is split at either kind of slash.
    return shown | {key: PureWindowsPath(it).name for key, it in shown.items() if it in paths}
