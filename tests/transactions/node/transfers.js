// Moves money between accounts through the Node.js SDK. It prints a line for each commit.
import process from "node:process";
import { connect } from "couchbase";

const [address, username, password, bucket, name, count, stopAt] = process.argv.slice(2);
const cluster = await connect(address, { username, password });
const scope = cluster.bucket(bucket).scope("s");
const [accounts, ledger] = [scope.collection("src"), scope.collection("aux")];

for (let n = 0; n < Number(count); n++) {
  const [from, to] = [`k${n % 3}`, `k${(n + 1) % 3}`];
  await cluster.transactions().run(async (attempt) => {
    const [payer, payee] = [await attempt.get(accounts, from), await attempt.get(accounts, to)];
    await attempt.replace(payer, { n: payer.content.n - n });
    if (String(n) === stopAt) {
      console.log("midway");
      await new Promise((resolve) => setTimeout(resolve, 60_000));
    }
    if (n % 4 === 3) await attempt.query("SELECT 1"); // The rest goes through the query service.
    await attempt.replace(payee, { n: payee.content.n + n });
    await attempt.insert(ledger, `${name}-${n}`, { from, to, amount: n });
  }, { timeout: 60_000 });
  console.log(`${name}-${n}`);
}
await cluster.close();
