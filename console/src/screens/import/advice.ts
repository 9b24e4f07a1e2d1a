/** The server's advice names the options of `tidemill import`. Here those are fields of the form. */

const FIELDS = new Map(Object.entries({
  "columns": "Column names",
  "date-order": "Dates",
  "decimal-mark": "Decimal mark",
  "delimiter": "Separator",
  "encoding": "Encoding",
  "header": "First row",
  "key": "Document ID",
  "quote": "Quotes",
  "records": "JSON field that holds the documents",
  "skip": "Table starts on line",
  "type": "Type",
}));

/** Where the advice is to choose a value: the command's words, and the form's. */
const CHOICES: [RegExp, string][] = [
  [/--skip 0/, "“Table starts on line: 1”"],
  [/--no-header/, "“First row: Data”"],
  [/--header takes/, "“First row: Column names” takes"],
  [/--quote ''/, "“Quotes: Ordinary text”"],
  [/--date-order dmy or mdy/, "“Dates”"],
  [/--type (.+)=(\w+)/, "“Type of $1: $2”"],
];

/** What stands in double quotes is from the file, and stays as it is. */
export const inFormTerms = (advice: string) =>
  advice.split(/("(?:[^"\\]|\\.)*")/).map((part, index) => index % 2 ? part : reworded(part)).join("");

const reworded = (text: string) =>
  CHOICES.reduce((text, [option, choice]) => text.replace(option, choice), text)
    .replace(/--([a-z-]+)/g, (option, name) => FIELDS.has(name) ? `“${FIELDS.get(name)}”` : option);
