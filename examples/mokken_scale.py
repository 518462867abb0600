"""Mokken scale analysis of the verbal aggression data, from item selection to a checked scale."""

from pathlib import Path

import numpy as np
import pandas as pd

import explirt as ei

pd.set_option("display.width", 160, "display.max_columns", 20, "display.precision", 2)
figures = Path("figures")
figures.mkdir(exist_ok=True)

# 316 persons said no, perhaps or yes to 24 ways of reacting to a frustrating situation.
pool = ei.Mokken(ei.datasets.load("verbagg"), response="resp")

print("1. Dimensionality: which items form scales as the demand on H rises?\n")
table = pool.select_items(np.arange(0.3, 0.61, 0.05), search="genetic")
print(table)
pool.plot_selection(table).figure.savefig(figures / "mokken_selection.png")

scale = pool.subscale(table[0.4])
print("\n2. The first scale at 0.4, overall and for women (0) and men (1).\n")
print(scale.scalability())
print(scale.scalability(by="male"))

print("\n3. Monotonicity: does every step get more likely as the rest score rises?\n")
monotonicity = scale.monotonicity()
print(monotonicity)
checked = monotonicity.summary_frame()
scale.plot_steps(checked["H"].idxmin()).figure.savefig(figures / "mokken_steps.png")
scale = scale.subscale((checked["crit"] <= 80) & (checked["comparisons"] > 0))

print("\n4. Local independence, by conditional association.\n")
association = scale.conditional_association()
print(association)
scale = scale.subscale(association.kept)

print("\n5. Non-intersection of the steps, and the order of whole items.\n")
intersection = scale.non_intersection("pmatrix")
print(intersection)
print(scale.item_ordering())
worst = intersection.violations.nlargest(1, "size").iloc[0]
scale.plot_pair(worst["easier_item"], worst["harder_item"]).figure.savefig(figures / "mokken_pair.png")

print("\n6. The final scale.\n")
print(scale.summary())
