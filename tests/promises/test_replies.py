"""Answers find their requesters, whichever way those ask for them."""

import pika


def answer(channel, request, body):
    """As Spring AMQP does, which reads an address with a slash as exchange/key."""
    direct = request.reply_to.startswith("amq.rabbitmq.reply-to")
    exchange, _, key = ("", "", request.reply_to) if direct else request.reply_to.rpartition("/")
    channel.basic_publish(
        exchange, key, b"re " + body, pika.BasicProperties(correlation_id=request.correlation_id)
    )


async def test_each_of_many_requesters_gets_its_own_answers_once(sites, rabbitmq_server, kind):
    a, b = (sites.rabbit(site, rabbitmq_server, kind) for site in "ab")
    addresses = [a.channel.queue_declare("", exclusive=True).method.queue for _ in range(20)]
    addresses += [a.queue(kind, "answers é")]
    asked = {address: a.fill(sites.queue, range(10), reply_to=address) for address in addresses}
    b.serve(sites.queue, answer=answer)
    await sites.run()
    for address, bodies in asked.items():
        await a.holds(address, 10)
        assert sorted(a.bodies(address)) == [b"re " + body for body in bodies]


async def test_a_request_whose_reply_goes_through_an_exchange_is_answered(sites, rabbitmq_server):
    a, b = (sites.rabbit(site, rabbitmq_server) for site in "ab")
    answers = a.queue()
    a.channel.exchange_declare("answers")
    a.channel.queue_bind(answers, "answers", "mine")
    a.send(sites.queue, b"question", reply_to="answers/mine")
    a.send(sites.queue, b"no answer wanted")
    helper = b.serve(sites.queue, answer=lambda *call: call[1].reply_to and answer(*call))
    await sites.run()
    await sites.until(lambda: b"no answer wanted" in helper.bodies)
    a.serve(sites.queue, answer=answer)
    await a.holds(answers, 1)
    assert a.bodies(answers) == [b"re question"]


async def test_replies_that_cannot_cross_do_not_hold_back_those_that_can(
    sites, rabbitmq_server, activemqs
):
    a = await sites.activemq("a", activemqs[0].openwire)
    b = sites.rabbit("b", rabbitmq_server)

    def awkwardly(channel, request, body):
        for _ in range(250):
            nested = pika.BasicProperties(headers={"path": [1, 2]})
            channel.basic_publish("", request.reply_to, b"kept", nested)
        answer(channel, request, body)

    b.serve(sites.queue, answer=awkwardly)
    requester = sites.stomp(a).serve(answers := f"/queue/answers.{sites.name}")
    requester.send(sites.queue, b"question", {"reply-to": answers, "correlation-id": "c-1"})
    await sites.run()
    assert await sites.until(lambda: requester.bodies) == [b"re question"]
    assert "path" in " ".join(sites["b"].fleet().problems)
