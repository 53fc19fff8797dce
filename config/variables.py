"""`${NAME}` in a value stands for an environment variable, and `$${` for a literal `${`."""

import re
from collections.abc import Callable, Mapping
from urllib.parse import quote

from config.errors import Keys

_VARIABLE = re.compile(r"\$\$\{|\$\{(\w*)(\})?")
_LOGIN = re.compile(r"://((?:(?!://).)*)@")


def expand(
    data: object, environ: Mapping[str, str], complain: Callable[[str, Keys], None], keys: Keys = ()
) -> object:
    if isinstance(data, dict):
        return {k: expand(v, environ, complain, (*keys, k)) for k, v in data.items()}
    if isinstance(data, list):
        return [expand(v, environ, complain, (*keys, i)) for i, v in enumerate(data)]
    if not isinstance(data, str) or "${" not in data:
        return data
    logins = [range(*login.span(1)) for login in _LOGIN.finditer(data)]

    def value(found: re.Match[str]) -> str:
        name, closed = found.groups()
        if name is None:
            return "${"
        if not (name and closed):
            complain("write a variable as ${NAME}, or a literal ${ as $${", keys)
        elif not environ.get(name):
            complain(f"the environment variable {name} is not set, or is empty", keys)
        # A value made with $(cat FILE), or read from a Windows file, may keep its line ending.
        text = environ.get(name, "").rstrip("\r\n")
        in_login = any(found.start() in login for login in logins)
        return quote(text, safe=":", errors="surrogateescape") if in_login else text

    return _VARIABLE.sub(value, data)
