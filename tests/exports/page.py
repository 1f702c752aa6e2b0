"""Opens the page, and Graphviz's rendering of the graph, in headless Chromium.

Usage: page.py PAGE.html GRAPH.svg SCREENSHOT.png
"""

import os
import shutil
import sys
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.webelement import WebElement

# As in build.star.
MARKUP = "<img src=x onerror=\"document.title='ran'\">&amp;\\N</pre></svg><script>document.title='ran'</script>"


def start_browser() -> webdriver.Chrome:
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or "chromium"
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
    for flag in flags.split() + (["no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def check_page(browser: webdriver.Chrome, screenshot: str) -> None:
    def select(selector: str) -> list[WebElement]:
        return browser.find_elements(By.CSS_SELECTOR, selector)

    assert browser.title == "program of program", browser.title
    assert not select("script, img, link, iframe") and not browser.get_log("browser")
    assert "0001-greet.patch" in select("body")[0].text

    instrumented, training, last = scripts = select("#graph .script")
    assert instrumented.rect["y"] < training.rect["y"] < last.rect["y"], [box.rect for box in scripts]
    first, second, third = (bar.rect for bar in select(".timeline i"))
    assert first["x"] <= second["x"] < third["x"] and second["width"] > 2

    (log,) = select(".log")
    assert not log.is_displayed()
    instrumented.click()
    assert log.is_displayed() and log.text == MARKUP, log.text
    assert select("details[open] summary")[0].text == f"{MARKUP} script"
    select("details[open]")[0].find_element(By.LINK_TEXT, "source").click()
    assert len(select("details[open]")) == 2

    for width in [500, 1200]:
        browser.set_window_size(width, 2000)
        assert browser.execute_script("return document.documentElement.scrollWidth <= window.innerWidth")
    browser.execute_script("window.scrollTo(0, 0)")
    browser.save_screenshot(screenshot)


def main(page: str, graph: str, screenshot: str) -> None:
    with start_browser() as browser:
        browser.set_window_size(1200, 900)
        browser.get(Path(page).resolve().as_uri())
        check_page(browser, screenshot)
        browser.get(Path(graph).resolve().as_uri())
        assert MARKUP in [label.text for label in browser.find_elements(By.CSS_SELECTOR, "text")]


if __name__ == "__main__":
    main(*sys.argv[1:])
