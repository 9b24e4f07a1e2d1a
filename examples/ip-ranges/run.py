"""Imports real IPv4 ranges, and enriches every one with a function."""

import csv
import ipaddress
import json
import sys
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
