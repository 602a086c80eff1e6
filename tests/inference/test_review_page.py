"""The review page in a real browser, from a file, with hostile names."""

import os
import shutil
import time
from pathlib import Path

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

import fscli
from fscli.inference.predictions import Answer, Guess
from fscli.inference.review_page import render_review_page
from fscli.sources.label_tables import read_label_table
from tests.inference.browser import find_browser, open_browser

pytestmark = [
    pytest.mark.usefixtures("images"),
    pytest.mark.skipif(not find_browser(), reason="needs chromium and chromedriver on PATH"),
]
HOSTILE_CLASS = "=<img src=x onerror=document.title='hacked'>"
HOSTILE_FILES = ["\"'><svg onload=document.title='hacked'>.png", "<!--<script>, {{7}} 鷦.png"]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with open_browser(tmp_path_factory.mktemp("browser")) as driver:
        yield driver


def open_page(browser, path):
    browser.execute_cdp_cmd(
        "Browser.setDownloadBehavior",
        {"behavior": "allow", "downloadPath": str(Path("dl").resolve())},
    )
    browser.get(Path(path).resolve().as_uri())
    wait_until_rendered(browser)


def wait_until_rendered(browser, timeout=20):
    WebDriverWait(browser, timeout, 0.02).until(lambda _: read_texts(browser, ".filter .name"))


def read_texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
    return browser.execute_script(script, selector)


def click(browser, selector, index=0):
    browser.find_elements("css selector", selector)[index].click()


def press_keys(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()


def save_corrections(browser, timeout=20):
    click(browser, "#save")
    file, deadline = Path("dl/corrections.csv"), time.monotonic() + timeout
    while not (file.exists() and file.stat().st_size):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return dict(read_label_table(file))


def test_corrections_by_key_and_click_become_a_support(browser, predict, tiny):
    Path("support/red").rename(Path("support", HOSTILE_CLASS))
    Path("new/red/0.png").rename(Path("new/red", HOSTILE_FILES[0]))
    Path("new/red/1.png").rename(Path("new/red", HOSTILE_FILES[1]))
    Path("new/blue").rename("new/<")
    Path("new/<", "script>").mkdir()
    Path("new/</0.png").rename("new/</script>/0.png")
    shutil.copy("new/green/0.png", os.fsdecode(b"caf\xe9.png"))
    predict("new", os.fsdecode(b"caf\xe9.png"), "--output=odd.html")
    answers = fscli.predict("new", support="support", model=tiny, output="review.html")
    answers.sort(key=lambda answer: answer.confidence)
    open_page(browser, "review.html")
    assert read_texts(browser, ".path") == [answer.path for answer in answers]
    assert read_texts(browser, ".filter .name") == ["All classes", HOSTILE_CLASS, "blue", "green"]
    widths = browser.execute_script("return [...document.images].map(i => i.naturalWidth)")
    assert widths == [48] * 12

    press_keys(browser, Keys.ENTER, "1", "3", "z", "2", "/", '+new, "class"', Keys.ENTER)
    click(browser, ".card:nth-child(5) .guesses button", 1)
    second_guess = read_texts(browser, ".card:nth-child(5) .guesses button")[1]
    click(browser, ".assign", 3)
    labels = [answers[0].label, HOSTILE_CLASS, "blue", '+new, "class"', second_guess, "green"]
    expected = {Path(a.path).absolute(): label for a, label in zip(answers, labels, strict=True)}
    assert save_corrections(browser) == expected
    browser.refresh()
    wait_until_rendered(browser)
    assert read_texts(browser, ".label") == labels
    assert browser.title == "Review labels"
    assert not browser.get_log("browser")
    assert '+new, "class"' in fscli.fit(["support", "dl/corrections.csv"], model=tiny).class_names


def test_selected_samples_are_labeled_from_nothing(browser, tiny):
    paths = fscli.select_samples("new", budget=3, model=tiny, output="label.html")
    open_page(browser, "label.html")
    press_keys(browser, "/", "first", Keys.ENTER, Keys.ENTER, Keys.RIGHT, "1")
    assert save_corrections(browser) == {paths[0].absolute(): "first", paths[2].absolute(): "first"}


def test_ten_thousand_images_are_shown_a_page_at_a_time(browser):
    answers = [
        Answer("new/red/0.png", "ab"[i % 2], i / 10_000, None, None, [Guess("a", 0)], False)
        for i in range(10_000)
    ]
    Path("large.html").write_bytes(render_review_page(answers, ["a", "b"]))
    open_page(browser, "large.html")
    assert len(read_texts(browser, ".card")) == 60
    click(browser, ".filter", 2)
    click(browser, "#confirm-page")
    assert read_texts(browser, "#page") == ["61 to 120 of 5000"]
    assert read_texts(browser, ".label") == ["b"] * 60
    assert "60 confirmed" in read_texts(browser, "#status")[0]
