import json
import shlex

import pytest
from playwright.sync_api import expect, sync_playwright

import jevref
from jevref_verify.web_tools import find_browser
from serving import ROUTE, serving

pytestmark = pytest.mark.browser

MARKUP = "<img src=x onerror=\"document.title='hit'\"><b>it's late</b>"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_browser())


def test_two_models_side_by_side_with_markup_as_text(browser, decider, exported):
    models = {"kev": decider("kev"), "kev:int8": jevref.load(exported("kev"), precision="int8")}
    with serving(models) as client, browser.new_page() as page:
        urls, faults = [], []
        page.on("request", lambda request: urls.append(request.url))
        page.on("console", lambda line: faults.append(line.text))
        page.on("pageerror", faults.append)
        page.goto(str(client.base_url))
        page.fill("#state", MARKUP)
        page.click("#add")
        card = page.locator("#questions fieldset").last
        card.get_by_label("Type").select_option("choice")
        card.get_by_label("Instructions").fill("Which?")
        card.locator("textarea").fill("2: two\n1: one\n<b>bold</b>")
        page.click("#decide")

        expect(page.locator("#results h2")).to_have_text(list(models))
        left, right = (one.bounding_box() for one in page.locator("#results article").all())
        assert left["y"] == right["y"] and left["x"] < right["x"]
        body = shlex.split(page.inner_text("#curl"))[-1]
        assert json.loads(body)["state"] == MARKUP
        answer = client.post(ROUTE, content=body).json()["answers"]["q3"]["probabilities"]
        assert list(answer) == ["2", "1", "<b>bold</b>"]
        shown = page.locator("#results article").first
        cells = [text for key, p in answer.items() for text in (key, f"{p:.3f}")]
        expect(shown.locator("section").last.locator("span")).to_have_text(cells)
        expect(shown.locator(".timings")).to_contain_text("model")
        assert MARKUP in shown.locator(".prompts pre").first.text_content()
        assert page.locator("main img, main b").count() == 0 and page.title() != "hit"
        assert not faults and all(url.startswith(str(client.base_url)) for url in urls)


def test_it_asks_for_the_key_and_shows_a_refusal(browser, decider):
    with serving({"kev": decider("kev")}, "key") as client, browser.new_page() as page:
        page.goto(str(client.base_url))
        expect(page.locator("#problem")).to_contain_text("needs an API key")
        page.fill("#key", "key")
        page.locator("#questions textarea").first.fill("")
        page.click("#decide")
        expect(page.locator("#results .error")).to_contain_text("questions.team")
        assert "$JEVREF_API_KEY" in page.inner_text("#curl")
