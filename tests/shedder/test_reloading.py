from tests.shedder.fleet import KEY, collect

RULES = "rules:\n- {alert: Always, expr: sla > 0}\n"


def firing(agent):
    return {alert.name: alert.since for alert in agent.alerts()}


async def test_a_save_is_taken_up_and_a_broken_one_changes_nothing(fleet):
    rules = fleet.folder / "rules.yaml"
    rules.write_text(RULES)
    [a] = await fleet.start("a", rules="rules.yaml")
    reloads = collect(a.reloads)
    since = await fleet.until(lambda: firing(a).get("Always"))

    # As an editor saves: a new file takes the place of the old.
    (fleet.folder / "rules.tmp").write_text(RULES + "- {alert: New, expr: sla > 1}\n")
    (fleet.folder / "rules.tmp").replace(rules)
    await fleet.until(lambda: "New" in firing(a))
    assert reloads[0].changed == ("rules",)

    rules.write_text("rules: [")
    fleet.write("a", {"sla": "9s"}, rules="rules.yaml")
    await fleet.until(lambda: reloads[-1].error)
    assert "rules.yaml" in (await a.reload()).error
    assert any("rules.yaml" in problem for problem in a.fleet().problems)
    assert a.services["orders"].sla == 2
    assert abs(firing(a)["Always"] - since) < 0.05

    rules.write_text(RULES)
    await fleet.until(lambda: a.services["orders"].sla == 9 and "New" not in firing(a))
    assert a.fleet().problems == []


async def test_keys_that_need_a_restart_are_named_and_stay_as_they_were(fleet):
    [a] = await fleet.start("a")
    fleet.write("a", state="elsewhere")
    assert (await a.reload("test")).needs_restart == ("state",)
    assert a.settings.state.name == "state"
    assert a.fleet().problems == ["restart the agent to apply: state"]
    assert ("reload", "test") in [(change.action, change.reason) for change in await a.audit()]


async def test_peers_come_and_go_and_keys_rotate(fleet):
    await fleet.consume("b", count=4)
    [a] = await fleet.start("a", peers=[])
    [b] = await fleet.start("b")
    new = "n" * 32
    for keys in ([KEY, new], [new, KEY], [new]):
        for site, agent in ("a", a), ("b", b):
            fleet.write(site, fleet_key=keys)
            assert not (await agent.reload()).error
        await fleet.produce("a", 3)
        await fleet.all_served()
    assert not any(reason == "wrong_key" for _, reason in a.refusals.counts | b.refusals.counts)

    fleet.write("a", peers=[], fleet_key=new)
    await a.reload()
    assert [view.report.member for view in a.fleet().agents] == [a.me]


async def test_saves_are_still_noticed_after_a_link_has_dangled(fleet):
    first, second = (fleet.folder / release / "rules.yaml" for release in "12")
    first.parent.mkdir()
    first.write_text(RULES)
    link = fleet.folder / "rules.yaml"
    link.symlink_to(first)
    [a] = await fleet.start("a", rules="rules.yaml")
    reloads = collect(a.reloads)

    link.unlink()
    link.symlink_to(second)
    await fleet.until(lambda: reloads and reloads[-1].error)
    await fleet.reports_pass(a, 2)
    second.parent.mkdir()
    second.write_text(RULES + "- {alert: New, expr: sla > 1}\n")
    await fleet.until(lambda: "New" in firing(a), 10)


async def test_a_refused_reload_is_tried_again_when_the_missing_file_appears(fleet):
    [a] = await fleet.start("a")
    reloads = collect(a.reloads)
    fleet.write("a", rules="later/rules.yaml")
    await fleet.until(lambda: reloads and "cannot read" in reloads[-1].error)

    (fleet.folder / "later").mkdir()
    (fleet.folder / "later/rules.yaml").write_text(RULES)
    await fleet.until(lambda: "Always" in firing(a), 10)
    assert a.fleet().problems == []


async def test_a_link_to_itself_is_refused_and_the_agent_carries_on(fleet):
    rules = fleet.folder / "rules.yaml"
    rules.write_text(RULES)
    [a] = await fleet.start("a", rules="rules.yaml")
    reloads = collect(a.reloads)
    rules.unlink()
    rules.symlink_to(rules)
    await fleet.until(lambda: reloads and reloads[-1].error)
    await fleet.reports_pass(a, 2)
    assert "Always" in firing(a)
