"""Fixtures for the comparisons with PyTorch."""

import pytest
import torch


@pytest.fixture(scope="session", autouse=True)
def one_torch_thread():
    """The oracle's models are tiny, and its rounding should not depend on the core count."""
    torch.set_num_threads(1)
