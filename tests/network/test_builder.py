"""The layers that the builder adds."""

import torch.nn.functional as F

from testbed.rows import CPU, case, compiled


def everything(x):
    x = F.pixel_shuffle(F.pad(x, (1, 2, 0, 1), "reflect").tile(2, 1), 2)
    return F.pad(x, (0, -x.shape[-1] % 4)).repeat_interleave(2, 1)


ROW = case("everything", everything, "b,4,h,w")


def layers(shapes):
    with compiled(ROW, shapes=shapes, device=CPU) as model:
        model.assert_matches_eager({})
        return model


def test_static_shapes_get_no_shape_layer():
    kinds = {layer.type_name for layer in layers("static").layers}
    assert kinds <= {"SLICE", "SHUFFLE", "CONSTANT", "IDENTITY"}


def test_dynamic_sizes_are_one_concatenated_tensor_read_from_one_shape_layer():
    model = layers("dynamic")
    producers = {tensor: layer.type_name for layer in model.layers for tensor in layer.outputs}
    sizes = [layer.inputs[1] for layer in model.layers if layer.type_name == "SHUFFLE"]
    assert sizes and {producers[tensor] for tensor in sizes} == {"CONCATENATION"}
    assert [layer.type_name for layer in model.layers].count("SHAPE") == 1


def test_layer_names_are_unique_and_repeatable():
    first, second = layers("dynamic"), layers("dynamic")
    names = [layer.name for layer in first.layers]
    assert names == [layer.name for layer in second.layers]
    assert len(set(names)) == len(names)
