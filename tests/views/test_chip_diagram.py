from npulab import chips
from npulab_lessons.diagrams import backends, chip


def test_the_picture_has_the_compilers_figures_as_its_title_says():
    spec = chips.CHIPS["Ascend910B3"]
    assert (spec.cube_cores, spec.vector_cores) == (chip.AI_CORES, 2 * chip.AI_CORES)
    assert {name: spec.series.buffers[name] // 1024 for name in chip.KIB} == chip.KIB


def test_each_back_end_has_a_picture_of_its_own():
    assert len({backends.draw(name) for name in ("npu", "cuda", "cpu")}) == 3
