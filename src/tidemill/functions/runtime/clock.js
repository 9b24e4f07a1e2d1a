// Handlers see the server's time, which tests can move.

const SystemDate = Date;
const systemNow = Date.now;
let offset = 0;

export function setClockOffset(milliseconds) {
  offset = milliseconds;
  if (offset === 0 || globalThis.Date !== SystemDate) return;
  SystemDate.now = () => systemNow() + offset;
  globalThis.Date = new Proxy(SystemDate, {
    construct: (target, values, made) =>
      Reflect.construct(target, values.length ? values : [Date.now()], made),
    apply: () => new Date(Date.now()).toString(),
  });
}
