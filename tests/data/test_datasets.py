from importlib.resources import files

import pytest

import explirt as ei
from explirt.errors import ModelError

LAYOUTS = {
    "verbagg": ((7584, 9), None),
    "lsat7": ((5000, 3), None),
    "pisa2006_full": ((110236, 33), None),
    "pisa2006_replicates": ((5077, 80), "person"),
    "ecpe": ((81816, 3), None),
    "ecpe_q": ((28, 3), "item"),
}


@pytest.mark.parametrize("name", ei.datasets.names())
def test_each_data_set_loads_and_is_credited(name):
    data = ei.datasets.load(name)
    assert (data.shape, data.index.name) == LAYOUTS[name]
    assert f"{name}.csv.gz" in (files("explirt.datasets") / "files" / "NOTICE").read_text()


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ModelError, match="'verbagg'"):
        ei.datasets.load("VerbAgg")
