"""Feed parsers damaged and stretched input, under caps on memory and processor time.

    cd tests && uv run python -m fuzz.fuzzer --cases 100000 --seed 7 [TARGET...]

A parser may accept an input or refuse it with its own error. Anything else is a fault, and so is time that
grows faster than the input.
"""

import argparse
import random
import re
import resource
import signal
import sys
import time
import traceback
from collections import Counter

from fuzz.targets import STRETCHES, TARGETS

MEMORY_BYTES = 2 << 30
CASE_SECONDS = 10
CASES_PER_STRETCH = 20
SHORT, LONG = 6000, 60_000
# At ten times the size, linear work takes ten times as long and quadratic work a hundred.
SUSPECT_RATIO, SUSPECT_SECONDS = 35, 0.25
ODDITIES = [*"\0\n\r\\'\"`([{}])/*-$;:,. é\u2028😀²٣\xff\x80", "9" * 30, "9" * 5000, "1e999", "-1", "/*"]


class OutOfTime(BaseException):
    pass


class Mutator(random.Random):
    def __init__(self, seed, samples):
        super().__init__(seed)
        self._samples = [re.findall(r"\w+ ?|.", sample, re.DOTALL) for sample in samples]

    def _span(self, words):
        start = self.randrange(len(words) + 1)
        return slice(start, start + self.choice([0, 1, 1, 1, 2, 3, 6]))

    def _fragment(self):
        words = self.choice(self._samples)
        return [self.choice(ODDITIES)] if self.random() < 0.2 else words[self._span(words)]

    def damaged(self):
        words = list(self.choice(self._samples))
        for _ in range(self.choice([1, 1, 1, 2, 4])):
            words[self._span(words)] = self._fragment()
        return "".join(words)

    def stretchable(self):
        """A head, a piece to repeat, and a tail."""
        words = self.choice(self._samples)
        span = self._span(words)
        piece = words[span] + self._fragment() * self.randrange(2) or self.choice(self._samples)
        tail = words[span.stop :] * self.randrange(2)
        return "".join(words[: span.start]), "".join(piece), "".join(tail)


class Trial:
    def __init__(self, target):
        self.target, self.outcomes, self.faults = target, Counter(), {}

    def attempt(self, text):
        """Returns the processor time that it took."""
        started = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, CASE_SECONDS)
        try:
            self.target.call(text)
            self.outcomes["accepted"] += 1
        except self.target.refusals:
            self.outcomes["refused"] += 1
        except (Exception, OutOfTime) as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            kind = f"{type(error).__name__} at {place.filename}:{place.lineno}"
            self.faults.setdefault(kind, f"{text[:300]!r} ({len(text)} long): {str(error)[:100]}")
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        return time.process_time() - started

    def stretch(self, head, piece, tail):
        def seconds(size):
            return self.attempt(head + piece * (size // len(piece)) + tail)

        # Another size each time, so that no cache answers, and several tries, so that no hiccup counts.
        for extra in range(3):
            long = seconds(LONG + extra * len(piece))
            if long < SUSPECT_SECONDS or long < SUSPECT_RATIO * seconds(SHORT + extra * len(piece)):
                return
        self.faults[f"More than linear time in {piece[:50]!r}"] = f"{long:.1f} s after {head[-50:]!r}"


def _out_of_time(*_):
    raise OutOfTime


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("targets", nargs="*", default=list(TARGETS))
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=random.randrange(10_000))
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGPROF, _out_of_time)
    failed = False
    for name in options.targets:
        trial, mutator = Trial(TARGETS[name]), Mutator(options.seed, TARGETS[name].samples)
        for known in STRETCHES.get(name, []):
            trial.stretch(*known)
        for case in range(options.cases):
            trial.attempt(mutator.damaged())
            if case % CASES_PER_STRETCH == 0:
                trial.stretch(*mutator.stretchable())
        print(f"{name}, seed {options.seed}: {dict(trial.outcomes)}, {len(trial.faults)} faults", flush=True)
        for kind, example in trial.faults.items():
            print(f"  {kind}: {example}", flush=True)
        failed |= bool(trial.faults) or len(trial.outcomes) < 2
    sys.exit(failed)


if __name__ == "__main__":
    main()
