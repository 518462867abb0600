"""Plots. Each takes matplotlib axes, or makes them, and returns them. matplotlib is imported when one is drawn."""

from explirt.plots.curves import plot_category_curves, plot_dif, plot_information, plot_item_curves
from explirt.plots.dcm import plot_class_sizes, plot_item_probabilities, plot_mastery, plot_score_check
from explirt.plots.estimates import plot_loadings, plot_ranef, plot_scores, plot_wright_map
from explirt.plots.mokken import plot_pair, plot_selection, plot_steps
from explirt.plots.rasch import plot_model_check, plot_rank_against_rank, plot_rank_ranges
from explirt.plots.trees import plot_tree

__all__ = [
    "plot_category_curves",
    "plot_class_sizes",
    "plot_dif",
    "plot_information",
    "plot_item_curves",
    "plot_item_probabilities",
    "plot_loadings",
    "plot_mastery",
    "plot_model_check",
    "plot_pair",
    "plot_ranef",
    "plot_rank_against_rank",
    "plot_rank_ranges",
    "plot_score_check",
    "plot_scores",
    "plot_selection",
    "plot_steps",
    "plot_tree",
    "plot_wright_map",
]
