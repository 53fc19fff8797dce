"""A private ActiveMQ Classic broker, from Debian's packages."""

from collections.abc import Sequence
from pathlib import Path

from simulations.servers.base import (
    HOST,
    Access,
    MissingServer,
    Server,
    free_port,
    listening,
    program,
)

HOME = Path("/usr/share/activemq")
# Without these the broker cannot write statistics to a STOMP client.
XSTREAM = (Path("/usr/share/java/xstream.jar"), Path("/usr/share/java/jettison.jar"))

# A dead-letter queue for each queue, swept often enough to be of use under an SLA of seconds.
POLICY = """
<policyEntry queue=">" expireMessagesPeriod="500">
  <deadLetterStrategy>
    <individualDeadLetterStrategy queuePrefix="DLQ." processNonPersistent="true"/>
  </deadLetterStrategy>
</policyEntry>"""

# For brokers that are timed and never killed. Syncing each write, they would queue for one disk.
UNSYNCED = """
<persistenceAdapter>
  <kahaDB directory="data/kahadb" journalDiskSyncStrategy="periodic"/>
</persistenceAdapter>"""

SETTINGS = """<beans xmlns="http://www.springframework.org/schema/beans"
  xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
  xsi:schemaLocation="http://www.springframework.org/schema/beans
    http://www.springframework.org/schema/beans/spring-beans-2.0.xsd
    http://activemq.apache.org/schema/core
    http://activemq.apache.org/schema/core/activemq-core.xsd">
<broker xmlns="http://activemq.apache.org/schema/core" brokerName="{name}"
        dataDirectory="{folder}/data" useJmx="false" useShutdownHook="false">
  <destinationPolicy><policyMap><policyEntries>{policies}</policyEntries></policyMap>
  </destinationPolicy>
  {plugins}
  <systemUsage><systemUsage>
    <memoryUsage><memoryUsage limit="{memory}"/></memoryUsage>
    <storeUsage><storeUsage limit="{store}"/></storeUsage>
    <tempUsage><tempUsage limit="2 gb"/></tempUsage>
  </systemUsage></systemUsage>
  <transportConnectors>
    <transportConnector name="openwire" uri="{openwire}"/>
    <transportConnector name="stomp" uri="{stomp}"/>
  </transportConnectors>
  {extra}
</broker>
</beans>
"""

LOGGING = """log4j.rootLogger=WARN, out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.layout=org.apache.log4j.SimpleLayout
"""


class ActiveMQ(Server):
    """OpenWire on `port` and STOMP on `stomp_port`. The XML is written anew at each start.

    `policies` are policy entries, `plugins` follow the statistics plugin, and `extra` goes last
    in the broker element: network connectors, say. With `tls`, a PKCS #12 key store and a trust
    store, both connectors speak TLS and demand a client certificate.
    """

    STORE_PASSWORD = "shedder"

    def __init__(
        self,
        name: str | None = None,
        *,
        policies: str = POLICY,
        plugins: str = "",
        extra: str = "",
        statistics: bool = True,
        xstream: bool = True,
        memory: str = "256 mb",
        store: str = "8 gb",
        login: str = "",
        tls: tuple[Path, Path] | None = None,
    ) -> None:
        self.java = program("java")
        for jar in (HOME / "bin/activemq.jar", *XSTREAM):
            if not jar.exists():
                raise MissingServer(jar.stem)
        super().__init__()
        self.stomp_port = free_port()
        self.name = name or f"broker{self.port}"
        self.policies, self.plugins, self.extra = policies, plugins, extra
        self.statistics, self.xstream = statistics, xstream
        self.memory, self.store = memory, store
        self.login, self.tls = login, tls

    @property
    def openwire(self) -> Access:
        return Access("ssl" if self.tls else "tcp", self.port, login=self.login, server=self)

    @property
    def stomp(self) -> Access:
        scheme = "stomp+ssl" if self.tls else "stomp"
        return Access(scheme, self.stomp_port, login=self.login, server=self)

    def command(self) -> Sequence[str | Path]:
        (self.folder / "activemq.xml").write_text(self._settings())
        (self.folder / "log4j.properties").write_text(LOGGING)
        jars = [f"{HOME}/lib/*", f"{HOME}/lib/optional/*", *(XSTREAM if self.xstream else ())]
        return [
            self.java,
            *("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"),
            f"-Dlog4j.configuration=file:{self.folder}/log4j.properties",
            *("-cp", ":".join(map(str, jars))),
            "org.apache.activemq.console.command.ShellCommand",
            *("start", f"xbean:file:{self.folder}/activemq.xml?validate=false"),
        ]

    def ready(self) -> bool:
        return listening(self.port) and listening(self.stomp_port)

    def _settings(self) -> str:
        plugins = "<statisticsBrokerPlugin/>" * self.statistics + self.plugins
        options, context = "?transport.tcpNoDelay=true", ""
        if self.tls:
            options += "&amp;needClientAuth=true"
            context = (
                f'<sslContext><sslContext keyStore="file:{self.tls[0]}" '
                f'trustStore="file:{self.tls[1]}" keyStorePassword="{self.STORE_PASSWORD}" '
                f'trustStorePassword="{self.STORE_PASSWORD}"/></sslContext>'
            )
        return SETTINGS.format(
            name=self.name,
            folder=self.folder,
            policies=self.policies,
            plugins=f"<plugins>{plugins}</plugins>" if plugins else "",
            memory=self.memory,
            store=self.store,
            openwire=f"{self.openwire.scheme}://{HOST}:{self.port}{options}",
            stomp=f"{self.stomp.scheme}://{HOST}:{self.stomp_port}{options}",
            extra=context + self.extra,
        )
