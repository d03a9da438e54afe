"""Drives the console in Chromium."""

import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tools import PATIENCE, tool

WIDE, NARROW = {"width": 1360, "height": 860}, {"width": 390, "height": 800}
expect.set_options(timeout=PATIENCE * 1000)


def launched():
    program = os.environ.get("TARN_CHROMIUM") or shutil.which("chromium")
    if not program:
        (pytest.fail if "CI" in os.environ else pytest.skip)("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


class Console:
    """It fails on any error that the browser logs, and on any request to another server."""

    def __init__(self, chromium, server, **settings):
        self.server, self.faults, self.allowed = server, [], []
        self.context = chromium.new_context(**{"viewport": WIDE, "base_url": server.url} | settings)
        self.context.set_default_timeout(PATIENCE * 1000)
        self.page = self.context.new_page()
        self.page.on("console", lambda line: line.type == "error" and self.faults.append(line.text))
        self.page.on("pageerror", lambda error: self.faults.append(error.stack))
        self.page.on("request", lambda sent: server.url in sent.url or self.faults.append(sent.url))
        self.main, self.dialog = self.page.get_by_role("main"), self.page.get_by_role("dialog")

    def allow(self, *causes):
        """Chromium logs each request that fails, with its status or its cause."""
        self.allowed += [f"Failed to load resource.*{cause}" for cause in causes]

    def close(self):
        self.context.close()
        faults = [fault for fault in self.faults if not any(re.match(own, fault) for own in self.allowed)]
        assert not faults, faults

    def open(self, path):
        self.page.goto(path)
        return self.settle()

    def settle(self):
        expect(self.page.get_by_role("heading", level=1)).to_be_visible()
        expect(self.page.locator("[aria-busy]")).to_have_count(0)
        return self

    def follow(self, *links):
        for name in links:
            self.page.get_by_role("link", name=name, exact=True).first.click()
            self.settle()

    def press(self, name, within=None):
        (within or self.main).get_by_role("button", name=name, exact=True).first.click()

    def row(self, *texts):
        rows = self.main.get_by_role("row")
        for text in texts:
            rows = rows.filter(has_text=text)
        return rows

    def card(self, title):
        return self.main.get_by_role("region", name=title, exact=True)

    def shows(self, text, within=None):
        expect(within or self.main).to_contain_text(text)

    def fill(self, fields, within=None):
        for name, value in fields.items():
            control = (within or self.main).get_by_label(name, exact=True).locator("visible=true")
            if isinstance(value, bool):
                control.set_checked(value)
            elif control.evaluate("control => control.tagName") == "SELECT":
                control.select_option(label=value)
            else:
                control.fill(value)

    def confirm(self, verb, fields=None):
        """Fills the dialog that is open, and waits until its change is made."""
        self.fill(fields or {}, self.dialog)
        self.press(verb, self.dialog.locator("form"))
        form = self.dialog.locator("form")
        expect(form.filter(has_not=self.page.get_by_role("alert"))).to_have_count(0)
        assert form.count() == 0, form.inner_text()

    def log_in(self, user, password=None):
        self.fill({"User": user, "Password or token": password or f"{user}-secret"})
        self.press("Log in")
        self.shows(user, self.page.get_by_role("banner"))
        return self.settle()

    def run(self, sql, button="Run"):
        self.fill({"SQL editor": sql})
        self.press(button)

    def check_accessibility(self):
        """By all of axe's rules. The page's policy would refuse axe as a script."""
        if not self.page.evaluate("'axe' in window"):
            source = (tool("node") / "node_modules/axe-core/axe.min.js").read_text()
            self.context.new_cdp_session(self.page).send("Runtime.evaluate", {"expression": source})
        options = "{preload: false, resultTypes: ['violations']}"
        found = self.page.evaluate(f"axe.run({options}).then(result => result.violations)")
        faults = [
            (rule["id"], node["html"], node["failureSummary"]) for rule in found for node in rule["nodes"]
        ]
        assert not faults, f"{self.page.url}: {faults}"

    def look(self, name):
        """The page must not be wider than the window. TARN_SCREENSHOTS names a folder for its pictures."""
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name
        if folder := os.environ.get("TARN_SCREENSHOTS"):
            self.page.screenshot(path=Path(folder, f"{name}.png"), full_page=self.dialog.count() == 0)
