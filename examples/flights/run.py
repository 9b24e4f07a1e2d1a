"""Imports real flights through a pipeline that looks up both of their airports."""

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


def elastic(client: Client, method: str, path: str, file: str | None = None) -> None:
    """Calls the Elasticsearch API, as any of its clients could."""
    demo.step(f"{method} {path}" + (f" < {file}" if file else ""))
    body = json.loads((HERE / file).read_bytes()) if file else None
    print(json.dumps(client.call(method, f"/_p/elastic{path}", json=body), indent=2), flush=True)


if __name__ == "__main__":
    main()
