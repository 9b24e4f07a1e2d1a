// Copies each expiring session to an archive, two minutes before it goes.

function OnUpdate(_session, meta) {
  if (meta.expiration === 0) {
    cancelTimer(Archive, meta.id);
    return;
  }
  // The reference is the key, so a session that is extended replaces its earlier timer.
  createTimer(Archive, new Date((meta.expiration - 120) * 1000), meta.id, { key: meta.id });
}

function OnDelete(meta) {
  cancelTimer(Archive, meta.id);
}

function Archive({ key }) {
  const session = sessions[key];
  if (session !== undefined) archive[key] = { session, archived_at: new Date().toISOString() };
}
