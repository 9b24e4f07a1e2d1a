"""Imports real IPv4 ranges, enriches every one with a function, and keeps visits located by them."""

import csv
import ipaddress
import json
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

import demo  # noqa: E402
from datasets import IP_RANGES  # noqa: E402

from tidemill.client import Client, collection_path  # noqa: E402


def main() -> None:
    parser = demo.arguments(__doc__)
    parser.add_argument("--verify", action="store_true", help="compare every result with Python's ipaddress")
    options = parser.parse_args()
    ranges = IP_RANGES.fetch()
    print(IP_RANGES.credit)
    with demo.server(keep=options.keep) as client:
        demo.tidemill("import", ranges, "geo.ip.ranges", "--columns", "first,last,country")
        demo.tidemill("function", "deploy", HERE / "enrich.js", "--wait")
        print("\nThe first enriched documents:")
        listing = collection_path("geo.ip.enriched") + "/docs"
        for row in client.call("GET", listing, params={"limit": 4, "include_docs": True})["rows"]:
            print(row["doc"]["json"])
        demo.tidemill("function", "list")
        if options.verify:
            verify(client, ranges)
        locate_visits(client)
        correct_a_range(client)


def locate_visits(client: Client) -> None:
    """The visits are made up: one from every 499th address between 1.0.0.0 and 1.255.255.255."""
    numbers = range(1 << 24, 2 << 24, 499)
    visits = [{"address": str(ipaddress.IPv4Address(number)), "number": number} for number in numbers]
    client.ensure("geo.web.visits")
    client.query("INSERT INTO geo.web.visits (KEY v.address, VALUE v) SELECT v FROM $1 v", visits)
    demo.tidemill("materialized", "create", "geo.web.located", (HERE / "located.sqlpp").read_text().strip())
    totals = "SELECT country, COUNT(*) AS visits FROM geo.web.located GROUP BY country"
    demo.tidemill("materialized", "create", "geo.web.by_country", totals)


def correct_a_range(client: Client) -> None:
    def show() -> None:
        demo.query(client, 'SELECT RAW v FROM geo.web.located v USE KEYS ["1.0.1.243", "1.0.3.230"]')
        demo.query(client, 'SELECT RAW t FROM geo.web.by_country t USE KEYS ["CN", "AU"]')

    show()
    [key] = client.query('SELECT RAW META().id FROM geo.ip.ranges WHERE `first` = "1.0.1.0"')
    demo.query(client, f'UPDATE geo.ip.ranges USE KEYS "{key}" SET country = "AU"')
    # A read waits for views, but not for the function that writes their source.
    while client.get("geo.ip.enriched", key)["country"] != "AU":
        time.sleep(0.01)
    show()


def verify(client: Client, ranges: Path) -> None:
    """Generated keys ascend with the file's rows, and an export is in key order, so the two run in step."""
    export = collection_path("geo.ip.enriched") + "/export"
    checked = 0
    with ranges.open(newline="") as file, client.stream("GET", export) as reply:
        for row, line in zip(csv.reader(file), reply.iter_lines(), strict=True):
            document = json.loads(line)
            del document["_id"]
            if document != expected(*row):
                sys.exit(f"Expected {expected(*row)}, but found {document}")
            checked += 1
    print(f"\nAll {checked:,} results equal those of Python's ipaddress.")


def expected(first: str, last: str, country: str) -> dict[str, object]:
    low, high = ipaddress.IPv4Address(first), ipaddress.IPv4Address(last)
    blocks = list(ipaddress.summarize_address_range(low, high))
    return {
        "first": first,
        "last": last,
        "country": country,
        "from": int(low),
        "to": int(high),
        "addresses": sum(block.num_addresses for block in blocks),
        "blocks": list(map(str, blocks)),
    }


if __name__ == "__main__":
    main()
