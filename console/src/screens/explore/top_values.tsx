/** The values of one field that most of the hits have. */

import { type Field, type Search, topValues } from "../../api/search.ts";
import { clip, count } from "../../lib/format.ts";
import { useLoad } from "../../lib/hooks.ts";
import { SelectField } from "../../ui/controls.tsx";
import { Await, Card, Empty } from "../../ui/layout.tsx";

const SHOWN = 8;

interface Props {
  search: Search;
  fields: Field[];
  chosen?: string;
  onChoose(name: string): void;
  onNarrow(field: Field, value: string): void;
}

export function TopValues({ search, fields, chosen, onChoose, onNarrow }: Props) {
  const offered = fields.filter(({ counted, isDate }) => counted && !isDate);
  const field = offered.find(({ name }) => name === chosen) ?? offered.at(0);
  const top = useLoad(
    async (signal) => field ? await topValues(search, field, SHOWN, signal) : { values: [], others: 0 },
    [
      field?.name,
    ],
  );
  if (!field) return null;
  const names = offered.map(({ name }) => name);
  return (
    <Card
      title="Top values"
      actions={
        <SelectField<string> bare label="Field" options={names} value={field.name} onChange={onChoose} />
      }
    >
      <Await loaded={top}>
        {({ values, others }) => (
          <div class="choices shares">
            {values.map(({ text, count: documents }) => (
              <button
                key={text}
                type="button"
                title="Search for this value"
                onClick={() => onNarrow(field, text)}
              >
                <span>{text.trim() ? clip(text) : JSON.stringify(text)}</span>
                <small>{count(documents)}</small>
                <span class="share" style={{ width: `${94 * documents / values[0].count}%` }} />
              </button>
            ))}
            {others > 0 && <small>and {count(others)} with other values</small>}
            {!values.length && <Empty title="No values">No document that matches has {field.name}.</Empty>}
          </div>
        )}
      </Await>
    </Card>
  );
}
