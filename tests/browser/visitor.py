"""Somebody at the browser, who finds things by their labels and roles."""

from playwright.sync_api import expect

from tests.tiny import EASY

PATIENCE = 60_000


class Visitor:
    def __init__(self, page):
        self.url, self.page, self.main, self.faults = None, page, page.locator("main"), []
        self.expects_failed_requests = False
        page.set_default_timeout(PATIENCE)
        page.on("console", self._read_console)
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("dialog", lambda dialog: (self.faults.append(dialog.message), dialog.dismiss()))
        # The page of an earlier test's site may still be fetching its icon.
        self.sites = ()
        page.on("request", lambda sent: sent.url.startswith(self.sites) or self.faults.append(sent.url))

    def _read_console(self, line):
        """The browser itself logs each failed request as an error."""
        expected = self.expects_failed_requests and line.text.startswith("Failed to load resource")
        if line.type in ("error", "warning") and not expected:
            self.faults.append(line.text)

    def open(self, view):
        self.go(view)
        self.settle()

    def go(self, view):
        """Returns once the earlier view has gone."""
        if self.page.url.partition("#")[0] != f"{self.url}/":
            self.page.goto(f"{self.url}/#/{view}")
            return
        move = """hash => new Promise(moved => {
            addEventListener('hashchange', () => moved(), {once: true});
            if (location.hash === hash) dispatchEvent(new Event('hashchange')); else location.hash = hash;
        })"""
        self.page.evaluate(move, f"#/{view}")

    def settle(self):
        expect(self.page.locator("main:not(:empty):not(:has(.loading, [aria-busy]))")).to_be_visible()

    def field(self, label):
        return self.main.get_by_label(label, exact=True).filter(visible=True)

    def fill(self, **values):
        for label, value in values.items():
            self.field(label).fill(value)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def press(self, name):
        self.button(name).click()

    def follow(self, name):
        self.page.get_by_role("link", name=name, exact=True).click()

    def card(self, title):
        return self.main.locator(".card", has=self.page.get_by_role("heading", name=title, exact=True))

    def sees(self, text):
        expect(self.main).to_contain_text(text, use_inner_text=True)

    def tab_to(self, target):
        expect(target).to_be_visible()
        for _ in range(60):
            if target.evaluate("element => element === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        raise AssertionError(f"Tab does not reach {target}")

    def upload(self, label, text):
        file = {"name": "facts.csv", "mimeType": "text/csv", "buffer": text.encode()}
        self.field(label).set_input_files(file)

    def make_it_easy(self):
        """The method, options and gates that a tiny model needs."""
        self.main.get_by_text("Advanced").click()
        self.field("Method").select_option("memit")
        self.set_options(**EASY["options"])
        self.ungate()

    def set_options(self, **options):
        fold = self.main.locator("details:has(> summary:text-is('Options'))")
        if fold.get_attribute("open") is None:
            fold.get_by_text("Options", exact=True).click()
        for name, value in options.items():
            self.field(name.replace("_", " ").capitalize()).fill(str(value).strip("[]"))

    def problem_at(self, label):
        """The message beside a field."""
        return self.field(label).locator("xpath=following-sibling::*[@role='alert']")

    def run(self, site, action):
        """Presses the button, and lets the worker do the job that it queues."""
        self.press(action)
        self.sees("Queued, number 1")
        site.work()

    def ungate(self):
        for gate in ("parent", "base"):
            self.field(f"Perplexity against the {gate}").uncheck()
