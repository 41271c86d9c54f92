from torch import nn

from testbed.rows import assert_one_engine, case, layer


def test_a_layer_norms_weights_are_not_expanded_to_its_input():
    model = assert_one_engine(case("norm", layer(nn.LayerNorm(8)), "b,t,8", tolerance=1e-5))
    (norm,) = (x for x in model.layers if x.type_name == "NORMALIZATION")
    assert [tuple(x.shape) for x in norm.inputs[1:]] == [(1, 1, 8)] * 2
