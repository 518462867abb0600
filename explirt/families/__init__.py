"""Response distributions. A new one is a file like `poisson` and an entry in `FAMILIES`."""

import re
from typing import Any

from explirt.errors import ModelError, require_choice
from explirt.families.binomial import Binomial, Guessing
from explirt.families.contract import Family
from explirt.families.gaussian import Gaussian
from explirt.families.graded import Graded
from explirt.families.multinomial import Nominal, PartialCredit
from explirt.families.negative_binomial import NegativeBinomial
from explirt.families.poisson import Poisson
from explirt.families.sequential import Sequential

__all__ = ["FAMILIES", "Family", "get_family"]

FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (Binomial, Graded, PartialCredit, Sequential, Nominal, Poisson, NegativeBinomial, Gaussian)
}


def get_family(family: Any, link: str | None = None, guessing: bool = False) -> Family:
    """Find a family by its name, or from statsmodels' family object."""
    if not isinstance(family, str):
        family = family() if isinstance(family, type) and hasattr(family, "links") else family
        if not hasattr(family, "link"):
            require_choice("family", family, FAMILIES)
        own_link = type(family.link).__name__.lower()
        if link not in (None, own_link):
            raise ModelError(f"link={link!r} contradicts the family object's {own_link} link. Give only one.")
        family, link = re.sub("(?<=.)(?=[A-Z])", "_", type(family).__name__).lower(), own_link
    require_choice("family", family, FAMILIES)
    if guessing and family != "binomial":
        raise ModelError(f"guessing= needs the binomial family, not {family!r}.")
    return (Guessing if guessing else FAMILIES[family])(link)
