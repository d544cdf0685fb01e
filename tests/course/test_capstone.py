"""What lesson 14 says of its launcher, and does not run."""

import pytest
import torch

from npulab.course import cells


def test_the_port_refuses_what_it_would_get_wrong():
    recurrence = cells.load(14)["recurrence"]
    with pytest.raises(ValueError, match="shape"):
        recurrence(torch.ones(1, 4, 1), torch.ones(1, 4, 8))
    huge = torch.ones(1).expand(2, 2**15, 2**15)
    with pytest.raises(ValueError, match="int32"):
        recurrence(huge, huge)
