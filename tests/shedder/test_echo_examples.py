"""The consumers in docs/echo.md answer a real agent's echoes."""

import asyncio
import re
import sys
from pathlib import Path

import pytest

from simulations.servers.activemq import HOME
from simulations.servers.base import program
from tests.shedder.fleet import collect

PAGE = (Path(__file__).parents[2] / "docs/echo.md").read_text()

PYTHON = """
import sys, pika
EXAMPLE
channel = pika.BlockingConnection(pika.URLParameters(sys.argv[1])).channel()
channel.basic_consume(sys.argv[2], on_message)
channel.start_consuming()
"""
JAVA = """
import javax.jms.*;
public class Consumer {
    public static void main(String[] args) throws Exception {
        var factory = new org.apache.activemq.ActiveMQConnectionFactory(args[0]);
        var connection = factory.createConnection();
        var session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        var consumer = session.createConsumer(session.createQueue(args[1]));
        var replier = session.createProducer(null);
        connection.start();
        while (true) handle(session, replier, consumer.receive());
    }
    static void handle(Session session, MessageProducer replier, Message message) throws Exception {
        EXAMPLE
    }
}
"""


@pytest.mark.parametrize(("kind", "language"), [("rabbitmq", "python"), ("activemq", "java")])
async def test_the_example_answers(fleet_on, kind, language):
    fleet = fleet_on(kind)
    access = fleet.access["a"]
    example = re.search(f"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]
    if language == "python":
        command = sys.executable, "-c", PYTHON.replace("EXAMPLE", example), access.url
    else:
        source = fleet.folder / "Consumer.java"
        source.write_text(JAVA.replace("EXAMPLE", example))
        command = program("java"), "-cp", f"{HOME}/lib/*", source, access.server.openwire.url

    [a] = await fleet.start("a", service={"sla": "1s", "echo": True}, peers=[])
    echoes = collect(a.echoes)
    consumer = await asyncio.create_subprocess_exec(*command, fleet.queue)
    try:
        await fleet.until(lambda: any(not echo.breach for echo in echoes), 60)
    finally:
        consumer.kill()
        await consumer.wait()
