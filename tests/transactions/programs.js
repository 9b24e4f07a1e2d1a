// Runs the programs of histories.py in a handler, or in its timer.

function OnUpdate(job, meta) {
  if (job.later) createTimer(perform, new Date(), meta.id, { id: meta.id, program: job.program });
  else perform({ id: meta.id, program: job.program });
}

function perform({ id, program }) {
  const events = [];
  const get = (key) => {
    const found = shared[key];
    events.push(["read", key, found.by]);
    return found;
  };
  const scan = (tag) => {
    const rows = [...N1QL("SELECT RAW [META().id, d] FROM b.s.shared d WHERE tag = $1", [tag])];
    events.push(["scan", tag, Object.fromEntries(rows.map(([key, found]) => [key, found.by]))]);
    return rows.sort(([one], [other]) => (one < other ? -1 : 1));
  };
  const write = (key, before, tag) => {
    shared[key] = { by: id, tag, log: [...before.log, id] };
    events.push(["write", key, tag]);
  };
  for (const [step, subject, tag] of program) {
    if (step === "get") get(subject);
    if (step === "scan") scan(subject);
    if (step === "change") write(subject, get(subject), tag);
    if (step === "change found") scan(subject).slice(0, 1).forEach(([key, found]) => write(key, found, tag));
    if (step === "toggle") {
      const rows = scan(subject);
      if (rows.length === 0) write(`${id}-${subject}`, { log: [] }, subject);
      for (const [key] of rows) {
        delete shared[key];
        events.push(["delete", key]);
      }
    }
  }
  receipts[`${id}/${Math.random()}`] = { id, events };
}
