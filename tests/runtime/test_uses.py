from itertools import product

import pytest

from testbed.uses import KINDS, USES, assert_answers, is_possible


@pytest.mark.parametrize(("kind", "use"), [x for x in product(KINDS, USES) if is_possible(*x)])
def test_gives_eagers_answers(kind, use):
    assert_answers(kind, use)
