"""The page at /, in Chromium."""

import os
import shutil

import pytest
from harness import DRAFT, ENDLESS, MODEL, serving, wait_until
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # the page must need nothing else
]
WIDTH, HEIGHT = 1100, 680


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not program or not driver:
        pytest.skip("there is no browser; install chromium and chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):  # Chromium has no sandbox for root
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


class Page:
    def __init__(self, browser, server, width=WIDTH, is_locked=False):
        self.browser = browser
        browser.get("about:blank")
        browser.get_log("browser")
        size = {"width": width, "height": HEIGHT, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        browser.get(f"http://127.0.0.1:{server.port}/")
        if not is_locked:
            self.be_greedy()

    def be_greedy(self):
        self.find("#temperature").clear()
        self.find("#temperature").send_keys("0")

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def text(self, selector):
        return self.find(selector).get_property("textContent")

    def wait_for(self, selector, words):
        wait_until(lambda: words in self.text(selector), f"{selector} shows {words}")

    def ask(self, question):
        self.browser.execute_script("arguments[0].value = arguments[1]", self.find("#question"), question)
        self.find("#question").send_keys(Keys.ENTER)
        wait_until(lambda: self.find(".assistant:last-child").get_attribute("aria-busy") == "false", "the reply ends")
        return self.text(".assistant:last-child .reasoning"), self.text(".assistant:last-child .text")

    def complaints(self):
        return [entry["message"] for entry in self.browser.get_log("browser") if entry["level"] == "SEVERE"]


def test_a_chat_shows_reasoning_apart_and_remembers_its_turns(browser, plain):
    page = Page(browser, plain)
    page.wait_for("#model", MODEL)
    assert page.ask("My name is Mirela.") == ("I greet you.", "Hello, Mirela!")
    assert page.ask("What is my name?") == ("You told me.", "Your name is Mirela.")
    assert page.find(".assistant:last-child .reasoning").is_displayed()

    page.find("#clear").click()
    page.find("#effort").send_keys("off")
    assert page.ask("What is 37 + 58?") == ("", "37 + 58 = 95")
    alone = {"messages": [{"role": "user", "content": "What is 37 + 58?"}], "reasoning_effort": "none"}
    assert f"of {plain.post('/tokenize', alone)['count']} prompt tokens" in page.text(".assistant .note")
    assert not page.find("details").is_displayed()
    assert page.complaints() == []


def test_markup_from_the_model_stays_text(browser, plain):
    page = Page(browser, plain)
    markup = "<b>bold</b> &lt;"
    assert page.ask(f"Repeat: {markup}")[1] == markup
    assert browser.find_elements(By.CSS_SELECTOR, ".text *") == []
    # Nor could a slip in the page's own code make it markup.
    slip = "try { document.body.innerHTML = '<b>'; } catch (error) { return error.name; }"
    assert browser.execute_script(slip) == "TypeError"


def test_an_error_is_shown_and_loses_nothing(browser, plain):
    page = Page(browser, plain, width=380)
    page.ask("a" * 5000)
    assert "maximum context length" in page.text(".error")
    assert page.find("#question").get_property("value") == "a" * 5000
    assert browser.execute_script("return document.documentElement.scrollWidth") == 380
    assert page.ask("What is 37 + 58?")[1] == "37 + 58 = 95"


def test_stop_takes_a_request_off_the_server(browser):
    with serving("--max-running-requests", 1, "--context-length", 16000) as server:
        page = Page(browser, server)
        with server.open(ENDLESS | {"max_tokens": 15000, "n": 8}):
            wait_until(lambda: page.text("#load b") == "1", "the load is shown")
            page.find("#question").send_keys("Hello", Keys.ENTER)
            wait_until(lambda: server.load() + server.metric("moat:request_success_total") == 9, "it is queued")
            page.find("#stop").click()
            page.wait_for(".assistant .note", "Stopped")
            wait_until(lambda: server.metric("moat:num_cancellations_total") == 1, "the request is cancelled")
            wait_until(lambda: page.text("#speed b") != "0", "the speed is shown")
    page.wait_for("#status", "cannot be reached")


def test_the_page_asks_for_the_key_until_it_is_right(browser):
    with serving("--api-key", "the-right-key") as server:
        page = Page(browser, server, is_locked=True)
        wait_until(page.find("#key").is_displayed, "the key is asked for")
        page.find("#key").send_keys("a-wrong-key", Keys.ENTER)
        page.wait_for("#key-note", "refused")
        page.find("#key").send_keys("the-right-key", Keys.ENTER)
        page.wait_for("#status", "Ready")
        page.be_greedy()
        assert page.ask("What is 37 + 58?")[1] == "37 + 58 = 95"


def test_the_live_view_agrees_with_the_metrics_in_both_themes(browser):
    with serving("--speculative-draft-model-path", DRAFT) as server:
        page = Page(browser, server)
        for question in "My name is Mirela.", "What is 37 + 58?", "What is my name?":
            page.ask(question)
        page.wait_for("#load", "3 finished")
        hits, queries = (int(server.metric(f"moat:prefix_cache_{name}_total")) for name in ("hits", "queries"))
        assert hits > 0 and page.text("#hits .note") == f"{hits:,} of {queries:,} tokens"
        rounds, accepted = (server.metric(f"moat:spec_decode_num_{n}_total") for n in ("drafts", "accepted_tokens"))
        assert float(page.text("#acceptance b")) == pytest.approx(1 + accepted / rounds, abs=0.051)
        assert f"of {server.metric('moat:kv_cache_pages'):,.0f} pages" in page.text("#memory .note")

        backgrounds = set()
        for theme in "dark", "light":
            media = {"features": [{"name": "prefers-color-scheme", "value": theme}]}
            browser.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
            backgrounds.add(page.find("body").value_of_css_property("background-color"))
        assert len(backgrounds) == 2
        assert page.complaints() == []
