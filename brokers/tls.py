"""TLS to any broker: always verified, with a client certificate if one is set."""

import ssl

from config.settings import Tls


def client_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=tls.ca)
    if tls.cert:
        # An empty password, so that a locked key is an error and not a prompt.
        context.load_cert_chain(tls.cert, tls.key, password="")
    return context
