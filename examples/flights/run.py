"""Imports real flights through a pipeline that looks up both of their airports, and searches them."""

import json
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

import demo  # noqa: E402
from datasets import AIRPORTS, FLIGHTS  # noqa: E402

from tidemill.client import Client  # noqa: E402


def main() -> None:
    options = demo.arguments(__doc__).parse_args()
    airports, flights = AIRPORTS.fetch(), FLIGHTS.fetch()
    print(AIRPORTS.credit, FLIGHTS.credit, sep="\n")
    with demo.server(keep=options.keep) as client:
        demo.tidemill("import", airports, "airports", "--key", "iata")
        elastic(client, "PUT", "/_enrich/policy/airports", "policy.json")
        elastic(client, "POST", "/_enrich/policy/airports/_execute")
        elastic(client, "PUT", "/_ingest/pipeline/flights", "pipeline.json")
        demo.tidemill("import", flights, "flights", "--pipeline", "flights")
        elastic(
            client, "POST", "/flights/_search?filter_path=hits.total.value,hits.hits._source", "search.json"
        )
        shown = "hits.hits._score,hits.hits._source,hits.hits.highlight"
        elastic(client, "POST", f"/flights/_search?filter_path={shown}", "ranked.json")
        show_worst_days(client)


def show_worst_days(client: Client) -> None:
    demo.step("POST /flights/_search < delays.json")
    request = json.loads((HERE / "delays.json").read_bytes())
    reply = client.call("POST", "/_p/elastic/flights/_search", json=request)
    for airport in reply["aggregations"]["airports"]["buckets"]:
        print(f"{airport['key']}: {airport['doc_count']} flights")
        for day in airport["days"]["buckets"][:3]:
            delay = day["delay"]["value"]
            print(
                f"  {day['key_as_string']}  {day['doc_count']:3} flights, {delay:.0f} minutes late on average"
            )


def elastic(client: Client, method: str, path: str, file: str | None = None) -> None:
    """Calls the Elasticsearch API, as any of its clients could."""
    demo.step(f"{method} {path}" + (f" < {file}" if file else ""))
    body = json.loads((HERE / file).read_bytes()) if file else None
    print(json.dumps(client.call(method, f"/_p/elastic{path}", json=body), indent=2), flush=True)


if __name__ == "__main__":
    main()
