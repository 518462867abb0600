"""Fit seeded random models, check each maximum from other starts and under a finer rule, and tally the outcomes.

Run: python -m tests.benchmarks.reliability [--first 0] [--count 1000] [--jobs 2]
"""

import argparse
import time
from collections import Counter

import joblib

from tests.random_models import draw, judge


def attempt(seed):
    start = time.process_time()
    try:
        verdict, details = judge(seed)
    except Exception as error:  # A crash is an outcome to count.
        verdict, details = "FAILED", f"crash: {error!r}"
    return seed, verdict, details, time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=-1)
    args, tally = parser.parse_args(), Counter()
    tasks = (joblib.delayed(attempt)(seed) for seed in range(args.first, args.first + args.count))
    for seed, verdict, details, seconds in joblib.Parallel(args.jobs, return_as="generator")(tasks):
        tally[f"{verdict}: {details}" if verdict == "warned" else verdict] += 1
        if verdict != "verified" or seconds > 10:
            formula, data, options = draw(seed)
            size = f"{data['person'].nunique()} x {data['item'].nunique()}"
            family = options.get("family", "guessing")
            print(f"{seed} {verdict} {seconds:.1f} s, {size} {family} {formula}: {details[:120]}", flush=True)
    for outcome, count in sorted(tally.items()):
        print(f"{count:5} {outcome}")


if __name__ == "__main__":
    main()
