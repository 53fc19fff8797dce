"""The pages, in headless Chromium."""

import asyncio
import os

import pytest
from selenium import webdriver

from simulations.servers.base import program
from tests.console.large import MARKUP
from tests.waiting import until


@pytest.fixture(scope="module")
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = str(program("chromium"))
    options.add_argument("--headless")
    options.add_argument("--window-size=1400,1100")
    options.add_argument("--disable-dev-shm-usage")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium will not start as root otherwise
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(str(program("chromedriver")))) as driver:
        yield driver


class Page:
    """Drives the browser from another thread, as the agent must answer it from this one."""

    def __init__(self, driver):
        self.driver = driver

    async def open(self, url):
        await asyncio.to_thread(self.driver.get, "about:blank")
        await self.errors()
        await asyncio.to_thread(self.driver.get, url)

    async def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((n) => n.textContent)"
        return await asyncio.to_thread(self.driver.execute_script, script, selector)

    async def shows(self, selector, text):
        async def shown():
            return any(text in each for each in await self.texts(selector))

        await until(shown)

    async def click(self, selector):
        await asyncio.to_thread(lambda: self.driver.find_element("css selector", selector).click())

    async def type(self, selector, text):
        field = await asyncio.to_thread(self.driver.find_element, "css selector", selector)
        await asyncio.to_thread(field.clear)
        await asyncio.to_thread(field.send_keys, text)

    async def errors(self):
        return await asyncio.to_thread(self.driver.get_log, "browser")


@pytest.fixture
def page(chromium):
    return Page(chromium)


async def test_an_operator_drains_cancels_and_pauses(page, london, paris):
    served = await paris.consume()
    await page.open(london.url)
    await page.shows("#sites", "paris")
    await page.click("#drain")
    await page.type("[name=token]", "wrong")
    await page.click("#go")
    await page.shows("output", "not this agent's token")
    await page.type("[name=token]", london.agent.token)
    await page.click("#dry-run")
    await page.shows("output", "orders: ")
    assert london.agent.jobs.drains() == []

    await page.type("[name=reason]", MARKUP)
    await page.click("#go")
    await page.shows("#drains", MARKUP)
    await london.publish(12)
    await page.shows("#drains", "drainedevery servicemoved 12")
    await page.shows("#decisions", "drain")
    await page.shows("#flows", "london → paris")
    assert len(served) == 12

    await page.click("[data-drain]")
    await page.click("#go")
    await page.shows("#drains", "cancelled")
    await page.click("#pause")
    await page.click("#go")
    await page.shows("#notices", "Paused from london")


async def test_a_large_fleet_shows_its_trouble_first_and_names_stay_text(page, large):
    await page.open(large.url)
    await page.shows("#legend", "44 with shorter waits")
    assert (await page.texts(".site b"))[0] == "site-47"
    assert (await page.texts(".chosen"))[0] == "service-188"
    assert len(await page.texts("#chart path")) == 50

    await page.type("#filter", "<img")
    assert await page.texts("#services button") == [MARKUP]
    await page.click("#services button")
    await page.shows(".chosen", MARKUP)
    assert await page.texts("img") == []
    # The page's policy makes any fetch from elsewhere an error.
    assert await page.errors() == []


async def test_the_docs_page_lists_every_route(page, london):
    await page.open(f"{london.url}/docs")
    await page.shows("#Job", "remaining")
    paths = (await london.get("/openapi.json"))["paths"]
    assert await page.texts("h2 code") == [path for path in paths for _ in paths[path]]
    assert await page.errors() == []
