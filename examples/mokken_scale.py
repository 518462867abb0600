"""Mokken scale analysis of the verbal aggression data, from item selection to a checked scale.

316 persons said no, perhaps or yes to 24 ways of reacting to a frustrating situation. Each step keeps the items that
pass it and hands them to the next.

    python examples/mokken_scale.py --figures figures
"""

import argparse
from pathlib import Path

import pandas as pd

import explirt as ei

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--quick", action="store_true", help="try three lower bounds, not eleven")
parser.add_argument("--figures", type=Path, help="a folder for the plots; without it none are drawn")
options = parser.parse_args()
pd.set_option("display.width", 160, "display.max_columns", 20, "display.precision", 2)

pool = ei.Mokken(ei.datasets.load("verbagg"), response="resp")

print("1. Dimensionality: which items form scales as the demand on H rises?\n")
bounds = [0.3, 0.4, 0.5] if options.quick else [k / 20 for k in range(6, 17)]
table = pool.select_items(bounds, search="genetic")
print(table)

selected = pool.subscale(table[0.4])
print("\n2. The first scale at 0.4, overall and for women (0) and men (1).\n")
print(selected.scalability())
print(selected.scalability(by="male"))

print("\n3. Monotonicity: does every step get more likely as the rest score rises?\n")
monotonicity = selected.monotonicity()
print(monotonicity)
checked = monotonicity.summary_frame()
scale = selected.subscale((checked["crit"] <= 80) & (checked["comparisons"] > 0))

print("\n4. Local independence, by conditional association.\n")
association = scale.conditional_association()
print(association)
scale = scale.subscale(association.kept)

print("\n5. Non-intersection of the steps, and the order of whole items.\n")
intersection = scale.non_intersection("pmatrix")
print(intersection)
print(scale.item_ordering())

print("\n6. The final scale.\n")
print(scale.summary())

if options.figures:
    options.figures.mkdir(parents=True, exist_ok=True)
    worst = intersection.violations.nlargest(1, "size").iloc[0]
    plots = {
        "selection": pool.plot_selection(table),
        "steps": selected.plot_steps(checked["H"].idxmin()),
        "pair": scale.plot_pair(worst["easier_item"], worst["harder_item"]),
    }
    for name, ax in plots.items():
        ax.figure.savefig(options.figures / f"mokken_{name}.png")
