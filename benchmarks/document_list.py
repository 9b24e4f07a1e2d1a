"""How soon the console shows a page of a large collection, as timed inside Chromium."""

import argparse
import shutil
from statistics import median

from harness import load, show, tidemill
from playwright.sync_api import sync_playwright

# isort: split
from console.driving import QUIET, Console  # the harness puts tests/ on the path

ROUNDS = 9

# Gives the milliseconds from an optional click, or else from the start of loading, to a frame with the row.
UNTIL_SHOWN = """async ([clicked, id]) => {
  const started = clicked ? performance.now() : 0;
  [...document.querySelectorAll("a, button")].find((each) => each.textContent === clicked)?.click();
  do await new Promise(requestAnimationFrame);
  while (document.querySelector("tbody a")?.textContent !== id);
  return performance.now() - started;
}"""


def key(number):
    return f"order-{number:08}"


def one_round(console, size):
    page, middle = console.page, size // 2
    console.go("Query")
    times = {"Open from the menu": page.evaluate(UNTIL_SHOWN, ["Documents", key(0)])}
    page.goto(f"/ui/documents?bucket=orders&from={key(middle)}", wait_until="commit")
    times["Load the whole page at the middle"] = page.evaluate(UNTIL_SHOWN, [None, key(middle)])
    times["Next page"] = page.evaluate(UNTIL_SHOWN, ["Next", key(middle + 25)])
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=5_000_000)
    size = parser.parse_args().size
    with tidemill() as server, sync_playwright() as playwright:
        load(server, "orders", ((key(n), {"customer": n % 9973, "total": n % 500}) for n in range(size)))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        console = Console(browser.new_page(base_url=server.url)).sign_in()
        rounds = [one_round(console, size) for _ in range(ROUNDS)]
    samples = {step: [times[step] for times in rounds] for step in rounds[0]}
    rows = [(step, f"{median(times):.0f}", f"{max(times):.0f}") for step, times in samples.items()]
    show(f"The document list, {size:,} documents", ["Step", "Median ms", "Slowest ms"], rows)


if __name__ == "__main__":
    main()
