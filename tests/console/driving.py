"""The steps that a person takes in the console, by the words that they see."""

import json
from contextlib import contextmanager

from playwright.sync_api import expect
from servers import PASSWORD, USER

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-pings"]


class Console:
    def __init__(self, page):
        self.page, self.errors = page, []
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.dialog = page.locator("dialog[open]").last
        self.main = page.get_by_role("main")

    def sign_in(self, user=USER, password=PASSWORD, at="/"):
        self.page.goto(at)
        self.submit("Sign In", {"User name": user, "Password": password})
        return self

    def go(self, screen):
        self.page.get_by_role("navigation").get_by_role("link", name=screen, exact=True).click()
        expect(self.page.get_by_role("heading", level=1)).to_have_text(screen)

    def click(self, name, within=None):
        area = within or self.main
        named = [area.get_by_role(role, name=name, exact=True) for role in ("button", "link")]
        named[0].or_(named[1]).click()

    def tab(self, name):
        self.page.get_by_role("tab", name=name).click()

    def row(self, name):
        return self.main.get_by_role("row").filter(has=self.page.get_by_text(name, exact=True))

    def card(self, title):
        return self.main.locator("section").filter(has=self.page.get_by_role("heading", name=title))

    def fill(self, fields, within=None):
        """A list is a keyspace, True ticks a box, and text is typed or chosen as the field needs."""
        for label, value in fields.items():
            if isinstance(value, list):
                parts = zip(("bucket", "scope", "collection"), value, strict=False)
                self.fill({f"{label} {part}": name for part, name in parts}, within)
                continue
            field = (within or self.main).get_by_label(label, exact=True)
            if value is True:
                field.check()
            elif field.evaluate("field => field.tagName") == "SELECT":
                field.select_option(label=value)
            else:
                field.fill(value)

    def submit(self, button, fields=None):
        """Fill in the open dialog, press its button, and wait for it to close."""
        self.fill(fields or {}, self.dialog)
        self.click(button, self.dialog)
        expect(self.dialog).to_have_count(0)

    def choose_file(self, name, content):
        file = {
            "name": name,
            "mimeType": "text/plain",
            "buffer": content.encode() if isinstance(content, str) else content,
        }
        self.main.locator("input[type=file]").set_input_files(file)

    def text_of(self, editor):
        return self.page.get_by_role("textbox", name=editor, exact=True).inner_text()

    def cells(self, column=0):
        return self.main.locator(f"tbody td:nth-child({column + 1})")

    def button(self, name):
        return self.main.get_by_role("button", name=name, exact=True)

    @property
    def alert(self):
        return self.page.get_by_role("alert")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def told(self, words):
        expect(self.page.locator(".toasts")).to_contain_text(words)

    @contextmanager
    def refusal(self, *statuses):
        """A browser logs each reply that is an error, also one that the screen deals with."""
        yield
        assert self.errors
        assert all(any(f"status of {it}" in error for it in statuses) for error in self.errors), self.errors
        self.errors.clear()

    def open_collection(self, *keyspace):
        self.go("Documents")
        self.fill({"Keyspace": list(keyspace)})

    def add_document(self, key, content, **more):
        self.click("Add Document")
        self.submit("Save", {"ID": key, "Content": json.dumps(content), **more})

    def read_document(self, key):
        self.click(key)
        content = json.loads(self.text_of("Content"))
        self.submit("Cancel")
        return content

    def add_function(self, name, source, code, bindings=(), **more):
        self.go("Functions")
        self.click("Add Function")
        self.fill({"Function Name": name, "Listen To Location": source, **more}, self.dialog)
        for number, (alias, keyspace, access) in enumerate(bindings, 1):
            self.click("Bucket Alias", self.dialog)
            binding = self.dialog.get_by_role("group", name=f"Bucket alias {number}")
            self.fill({"Alias name": alias, "Keyspace": keyspace, "Access": access}, binding)
        self.submit("Next: Add Code")
        self.fill({"Code": code})

    def deploy(self, name):
        self.click("Save and Return")
        self.change_state(name, "Deploy", "deployed")

    def change_state(self, name, verb, state):
        self.click(verb, self.row(name))
        self.submit(f"{verb} Function")
        expect(self.row(name).get_by_text(state, exact=True)).to_be_visible()
