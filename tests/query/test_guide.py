import json
import re
from pathlib import Path

GUIDE = Path(__file__).parents[2] / "docs" / "sqlpp.md"


async def test_the_examples_of_the_guide(sql):
    await sql.load("shop", {})
    code = "".join(re.findall(r"```sql\n(.*?)```", GUIDE.read_text(), re.DOTALL))
    examples = re.findall(r"(.*?);\n(?:--> ([^\n]*))?", code, re.DOTALL)
    assert len(examples) > 10
    for statement, results in examples:
        assert await sql(statement) == json.loads(results or "[]"), statement
