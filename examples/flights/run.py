"""Keeps real flights enriched with their airports, and totals by city, while an airport is corrected."""

import json
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

import demo  # noqa: E402
from datasets import AIRPORTS, FLIGHTS  # noqa: E402

from tidemill.client import Client  # noqa: E402

FLIGHTS_VIEW, TOTALS_VIEW = "travel.report.flights", "travel.report.by_city"
# The FAA files Dulles under the place where it lies, not under the city that it serves.
CORRECTION = 'UPDATE airports USE KEYS "IAD" SET city = "Washington", state = "DC"'


def main() -> None:
    options = demo.arguments(__doc__).parse_args()
    airports, flights = AIRPORTS.fetch(), FLIGHTS.fetch()
    print(AIRPORTS.credit, FLIGHTS.credit, sep="\n")
    with demo.server(keep=options.keep) as client:
        demo.tidemill("import", airports, "airports", "--key", "iata")
        demo.tidemill("import", flights, "travel")
        elastic(client, "PUT", "/_enrich/policy/airports", "policy.json")
        elastic(client, "PUT", "/_ingest/pipeline/flights", "pipeline.json")
        demo.tidemill("materialized", "create", FLIGHTS_VIEW, "--from", "travel", "--pipeline", "flights")
        demo.tidemill("materialized", "create", TOTALS_VIEW, (HERE / "by_city.sqlpp").read_text().strip())
        search = f"/{FLIGHTS_VIEW}/_search?filter_path=hits.total.value,hits.hits._source"
        elastic(client, "POST", search, "search.json")
        correct_an_airport(client)
        shown = "hits.hits._score,hits.hits._source,hits.hits.highlight"
        elastic(client, "POST", f"/{FLIGHTS_VIEW}/_search?filter_path={shown}", "ranked.json")
        show_worst_days(client)


def correct_an_airport(client: Client) -> None:
    def show() -> None:
        demo.query(client, f'SELECT route, origin.city FROM {FLIGHTS_VIEW} WHERE origin.iata = "IAD" LIMIT 2')
        demo.query(client, f'SELECT RAW t FROM {TOTALS_VIEW} t WHERE city = "Chantilly" OR state = "DC"')

    show()
    [newest] = client.query(f"SELECT RAW MAX(META().cas) FROM {FLIGHTS_VIEW}")
    demo.query(client, CORRECTION)
    show()
    [written] = client.query(f"SELECT RAW COUNT(*) FROM {FLIGHTS_VIEW} WHERE META().cas > $1", newest)
    print(f"\nOnly the {written:,} flights to or from that airport were written again.")


def show_worst_days(client: Client) -> None:
    demo.step(f"POST /{FLIGHTS_VIEW}/_search < delays.json")
    request = json.loads((HERE / "delays.json").read_bytes())
    reply = client.call("POST", f"/_p/elastic/{FLIGHTS_VIEW}/_search", json=request)
    for airport in reply["aggregations"]["airports"]["buckets"]:
        print(f"{airport['key']}: {airport['doc_count']} flights")
        for day in airport["days"]["buckets"][:3]:
            date, count, delay = day["key_as_string"], day["doc_count"], day["delay"]["value"]
            print(f"  {date}  {count:3} flights, {delay:.0f} minutes late on average")


def elastic(client: Client, method: str, path: str, file: str | None = None) -> None:
    """Calls the Elasticsearch API, as any of its clients could."""
    demo.step(f"{method} {path}" + (f" < {file}" if file else ""))
    body = json.loads((HERE / file).read_bytes()) if file else None
    print(json.dumps(client.call(method, f"/_p/elastic{path}", json=body), indent=2), flush=True)


if __name__ == "__main__":
    main()
