/** Turns readings of counters into rates. */

export class RateMeter {
  #last = new Map<string, { total: number; at: number }>();

  /** The growth a second since the counter's last reading. A counter that was reset has not grown. */
  read(counter: string, total: number): number {
    const last = this.#last.get(counter), at = performance.now();
    this.#last.set(counter, { total, at });
    return last ? Math.max(0, total - last.total) * 1000 / Math.max(1, at - last.at) : 0;
  }
}
