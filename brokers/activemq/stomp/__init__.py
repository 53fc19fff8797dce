"""ActiveMQ over STOMP."""

import os

# Unless told not to, stomp.py asks DNS about this host when it is imported.
os.environ.setdefault("STOMP_SKIP_HOSTNAME_SCAN", "1")
